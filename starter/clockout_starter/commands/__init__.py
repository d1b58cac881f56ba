"""The commands. Each reads its flags, asks the service, and prints the answer."""
