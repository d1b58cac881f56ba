"""Runs: their histories and their decisions."""
