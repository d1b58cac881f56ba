"""Running users' functions: one attempt, its outcome, and periodic loops."""
