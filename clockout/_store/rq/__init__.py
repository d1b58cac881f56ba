"""What takes RQ's own code: its jobs, its chores and its commands."""
