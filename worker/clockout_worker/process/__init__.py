"""What the supervisor and its children share: forking, and the memory between them."""
