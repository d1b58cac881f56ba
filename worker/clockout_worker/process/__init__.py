"""What the supervisor and its children share: memory, output, and forking with all that a fork breaks."""
