"""Tasks: enqueueing, claiming and settling them."""
