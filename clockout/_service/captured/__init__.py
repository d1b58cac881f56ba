"""What every client uses under `testing.capture`: the same service, over a simulation in place of Redis."""
