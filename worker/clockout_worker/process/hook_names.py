"""How reports and logs name a hook."""

from collections.abc import Callable
from typing import Any

from clockout._core.text import redact, shorten


def hook_name(action: str | Callable[..., Any]) -> str:
    return shorten(redact(action if isinstance(action, str) else getattr(action, "__name__", "hook")), 200)
