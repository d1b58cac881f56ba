"""What everything else builds on: errors, limits, the models that users read, and tools for text and threads."""
