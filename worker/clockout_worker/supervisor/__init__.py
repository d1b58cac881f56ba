"""What runs in the supervisor, the worker's first process."""
