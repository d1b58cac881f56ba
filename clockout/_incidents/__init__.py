"""What an operator does in an incident: finding many tasks or runs, and acting on them in bulk."""
