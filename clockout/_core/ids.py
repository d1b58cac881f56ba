"""New ids, for tasks, runs and calls."""

import os


def new_id() -> str:
    return os.urandom(12).hex()
