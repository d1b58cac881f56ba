"""Everyday work beside the peers: models, failures, retries, delays, headers, tracing, logs and TLS.

Each `with_` module adds tasks to its namesake in `benchmarks.systems`. Its `send(load, count)` stores so many of one
load, a call at a time, and `LOADS` has those that the system offers.
"""
