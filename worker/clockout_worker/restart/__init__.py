"""A worker replacing itself with the code on disk: it gives that a trial, drains, and executes itself again."""
