"""The `starter` command. Nothing in this package is public API."""
