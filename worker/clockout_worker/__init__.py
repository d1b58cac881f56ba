"""The `worker` command. Nothing in this package is public API."""
