"""Starting Sentry from the flags and settings that `rq worker` had before version 2."""

from collections.abc import Mapping
from typing import Any

from clockout._core.errors import InvalidInput


def start(flags: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """Call it before the app is imported, so that an `init` of the app's own has the last word."""
    dsn, ca_certs, debug = (
        flags[name] or config.get(name.upper()) for name in ("sentry_dsn", "sentry_ca_certs", "sentry_debug")
    )
    if not dsn:
        return
    source = "--sentry-dsn or RQ_SENTRY_DSN" if flags["sentry_dsn"] else f"SENTRY_DSN in {flags['config']}"
    try:
        import sentry_sdk
    except ImportError:
        raise InvalidInput(f"{source} needs Sentry's library: pip install sentry-sdk") from None
    if not flags["sentry_dsn"] and sentry_sdk.get_client().is_active():  # The settings module has started it.
        return
    options: dict[str, Any] = {"ca_certs": ca_certs} if ca_certs else {}
    try:
        sentry_sdk.init(dsn, debug=str(debug or "").lower() not in ("", "0", "false", "no"), **options)
    except Exception as error:
        raise InvalidInput(f"cannot start Sentry with {source}: {error}") from None
