"""Sizing a fleet. `estimate`, `places` and `policy` are pure; the other files read, store and act."""
