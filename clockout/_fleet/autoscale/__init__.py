"""The autoscaler. Start at `autoscaler.py`, which has its loop.

A *pool* is the workers that pass one autoscaler's filters. In each turn `pool.py` takes a sample of those and of their
work, `policy.py` decides on a step, and `scaler.py` runs the user's scale command. `leadership.py` lets only one of a
pool's autoscalers act, and `waking.py` chooses which of several empty pools starts a worker.
"""
