"""The clients, and the handles that they return."""
