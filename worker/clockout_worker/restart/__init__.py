"""A worker replacing itself with the code on disk.

It tries the new code in a fresh process (`trial.py`), drains, and executes itself again (`replacing.py`). The new code
keeps the lease while it imports the app (`arrival.py`).
"""
