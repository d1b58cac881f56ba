"""Deterministic replay of workflows, and its simulation. Nothing here touches Redis."""
