"""Talking to a Redis server, whatever is stored there."""
