"""The autoscaler in a seeded simulation, beside three other ways to size a fleet."""
