"""Reading arguments from the command line and from files."""
