"""Shutdown requests: choosing workers, and the order that each is given."""
