"""What the `worker` and `starter` commands share."""
