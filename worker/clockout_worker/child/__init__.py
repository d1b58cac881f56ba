"""What runs in the children that the supervisor forks."""
