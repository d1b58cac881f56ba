"""Workers: their leases, their heartbeats, and what they publish."""
