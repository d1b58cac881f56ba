"""Each way in which an RQ shop describes its Redis, as one of our URLs."""

import inspect
import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import redis

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted

_TLS = {name for name in inspect.signature(redis.SSLConnection).parameters if name.startswith("ssl_")}
_PLACE = {"host", "port", "path", "db", "username", "password", "ssl"}
_PASSED_ON = {"client_name", "socket_keepalive", "socket_keepalive_options", *_TLS}
# Clockout sets its own timeouts, retries and protocol.
_OURS = (
    *("socket_timeout", "socket_connect_timeout", "socket_read_size", "health_check_interval", "max_connections"),
    *("retry", "retry_on_timeout", "retry_on_error", "protocol", "decode_responses", "encoding", "encoding_errors"),
    *("lib_name", "lib_version", "driver_info", "min_other_sentinels", "check_connection"),
)
_SETTINGS = {f"REDIS_{name.upper()}": name for name in ("host", "port", "db", "password", "ssl", *_TLS)}


def from_settings(settings: Mapping[str, Any]) -> str | None:
    """From a settings module or the environment, if it names a Redis."""
    if settings.get("REDIS_URL"):
        return str(settings["REDIS_URL"])
    if sentinel := settings.get("SENTINEL"):
        try:
            return _from_sentinel_setting(sentinel)
        except InvalidInput:
            raise
        except (AttributeError, TypeError, ValueError):
            raise InvalidInput(
                "SENTINEL must be a dict in a settings module, with INSTANCES as a list of (host, port)"
            ) from None
    given = {name: settings[setting] for setting, name in _SETTINGS.items() if setting in settings}
    return _url(given, "REDIS_{upper}") if given else None


def from_client(client: Any, where: str) -> str:
    """From a framework's redis-py client, which need not have connected."""
    pool = client.connection_pool
    given = _described(pool)
    if manager := getattr(pool, "sentinel_manager", None):
        watchers = [_described(it.connection_pool) for it in manager.sentinels]
        places = [(it["host"], it["port"]) for it in watchers]
        return _sentinel_url(places, pool.service_name, given, watchers[0], (f"{{name}} in {where}",) * 2)
    return _url(given, f"{{name}} in {where}")


def _described(pool: Any) -> dict[str, Any]:
    known = _PLACE | _PASSED_ON | {"credential_provider"}
    # redis-py fills in keepalive options of its own.
    known -= {"socket_keepalive", "socket_keepalive_options"}
    given = {name: value for name, value in pool.connection_kwargs.items() if name in known}
    return given | {"ssl": issubclass(pool.connection_class, redis.SSLConnection)}


def _from_sentinel_setting(sentinel: Any) -> str:
    primary = {name: sentinel.get(name.upper()) for name in ("db", "username", "password", "ssl")}
    return _sentinel_url(
        sentinel.get("INSTANCES", [("localhost", 26379)]),
        sentinel.get("MASTER_NAME", "mymaster"),
        primary | dict(sentinel.get("CONNECTION_KWARGS") or {}),
        sentinel.get("SENTINEL_KWARGS") or {},
        ("{name} in SENTINEL", "{name} in SENTINEL_KWARGS"),
    )


def _sentinel_url(
    places: Any, service: str, primary: Mapping[str, Any], watchers: Mapping[str, Any], naming: tuple[str, str]
) -> str:
    hosts = ",".join(_host_and_port(host, port, naming[0]) for host, port in places)
    is_secure, query = _is_secure(primary, naming[0]), _query(primary, naming[0])
    own = _query(watchers, naming[1]) | {
        name: watchers[name] for name in ("username", "password") if watchers.get(name)
    }
    if (watchers_are_secure := _is_secure(watchers, naming[1])) or is_secure:
        own["ssl"] = watchers_are_secure
    query |= {f"sentinel_{name}": value for name, value in own.items()}
    place = f"{hosts}/{quote(service, safe='')}/{_number(primary.get('db') or 0, 'db', naming[0])}"
    return _joined("rediss+sentinel" if is_secure else "redis+sentinel", primary, place, query)


def _url(given: Mapping[str, Any], naming: str) -> str:
    """`naming` is a template for what the user calls one of redis-py's parameters."""
    query, database = _query(given, naming), _number(given.get("db") or 0, "db", naming)
    if given.get("path"):
        return _joined("unix", given, quote(str(given["path"])), query | {"db": database})
    place = _host_and_port(given.get("host") or "localhost", given.get("port", 6379), naming)
    return _joined("rediss" if _is_secure(given, naming) else "redis", given, f"{place}/{database}", query)


def _joined(scheme: str, given: Mapping[str, Any], place: str, query: Mapping[str, Any]) -> str:
    words = [given.get(name) or "" for name in ("username", "password")]
    user, password = (quote(word if isinstance(word, bytes) else str(word), safe="") for word in words)
    login = f"{user}:{password}@" if user or password else ""
    return f"{scheme}://{login}{place}{'?' if query else ''}{urlencode(query)}"


def _host_and_port(host: str, port: Any, naming: str) -> str:
    if not isinstance(host, str) or set(host) & set("/@?# ") or host.count(":") == 1:
        raise InvalidInput(f"{_called('host', naming)} must be only a host's name or address")
    number = _number(port, "port", naming)
    return f"[{host.strip('[]')}]:{number}" if ":" in host else f"{host}:{number}"


def _number(value: Any, name: str, naming: str) -> int:
    if not str(value).strip().isdecimal():
        raise InvalidInput(f"{_called(name, naming)} must be a whole number, which {quoted(str(value))} is not")
    return int(value)


def _is_secure(given: Mapping[str, Any], naming: str) -> bool:
    word = str(given.get("ssl") or "").lower()
    if word not in ("y", "yes", "t", "true", "1", "n", "no", "f", "false", "0", ""):
        raise InvalidInput(f"{_called('ssl', naming)} must be true or false, which {quoted(word)} is not")
    return word.startswith(("y", "t", "1"))


def _query(given: Mapping[str, Any], naming: str) -> dict[str, Any]:
    is_secure, query = _is_secure(given, naming), {}
    for name, value in given.items():
        if name in _PLACE or name in _OURS or (name in _TLS and not is_secure):
            continue
        if name == "ssl_cert_reqs":
            query[name] = _certificate_rule(value, naming)
        elif value is not None:
            query[name] = _as_text(name, value, naming)
    return query


def _certificate_rule(value: Any, naming: str) -> str:
    """To redis-py, None means that the server's certificate is not checked."""
    rules = {None: "none", ssl.CERT_NONE: "none", ssl.CERT_OPTIONAL: "optional", ssl.CERT_REQUIRED: "required"}
    word = rules.get(value) if isinstance(value, int | None) else str(value).lower().removeprefix("cert_")  # type: ignore[arg-type]
    if word is None or word not in rules.values():
        called = _called("ssl_cert_reqs", naming)
        raise InvalidInput(f"{called} must be none, optional or required, which {quoted(str(value))} is not")
    return word


def _as_text(name: str, value: Any, naming: str) -> str:
    if name == "socket_keepalive_options" and isinstance(value, Mapping):
        return json.dumps(list(value.items()))
    if name == "ssl_ca_data" and isinstance(value, bytes):
        return ssl.DER_cert_to_PEM_cert(value)
    if name in _PASSED_ON and isinstance(value, int):
        return str(int(value))
    if name in _PASSED_ON and (isinstance(value, str) or hasattr(value, "__fspath__")):
        return str(value)
    raise InvalidInput(f"{_called(name, naming)} cannot be used here. Describe the connection in --url")


def _called(name: str, naming: str) -> str:
    return naming.format(name=name, upper=name.upper())
