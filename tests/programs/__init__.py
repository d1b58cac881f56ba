"""Generated workflow programs, and the three ways of running them that must agree."""
