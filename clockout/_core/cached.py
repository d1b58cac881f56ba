"""`functools.cached_property` with no lock, as it is from Python 3.12. Two threads may both work a value out.

In 3.11 all instances share one lock. A child that is forked while another thread holds it would wait for it for ever.
"""

import contextlib
import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        def __init__(self, function):
            super().__init__(function)
            self.lock = contextlib.nullcontext()
