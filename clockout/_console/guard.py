"""Who gets in, and what they may do. Every request passes here first."""

import contextlib
import inspect
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clockout._console import replies
from clockout._core.text import quoted
from clockout._fleet.log import as_actor

Verdict = str | bool | None
Authorise = Callable[[Request], Verdict | Awaitable[Verdict]]

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"

_IS_PUBLIC = "clockout.is_public"
_USER = "clockout.user"
_MOST_BYTES = 4 * 2**20
_SET_BY_PROXIES = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, authorise: Authorise, hosts: Iterable[str], *, read_only: bool) -> None:
        self._app, self._authorise, self._read_only = app, authorise, read_only
        self._hosts = {"localhost", *map(_name_in, [hosts] if isinstance(hosts, str) else hosts)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        is_static = replies.path_of(request).startswith("/static/")
        scope[_IS_PUBLIC] = is_static or replies.path_of(request) == SIGN_IN

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = {"Cache-Control": "no-cache" if is_static else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        try:
            self._check_host(request)
            user = None if is_public(request) else await self._user(request)
            if request.method not in ("GET", "HEAD"):
                self._check_change(request)
        except HTTPException as refusal:
            return await _refusal(request, refusal)(scope, receive, send_with_headers)
        scope[_USER] = user
        with as_actor(user and f"{user} (console)"):
            return await self._app(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """Another site can point a name of its own at our address, but cannot make an address its own."""
        name = _name_in(request.headers.get("host", ""))
        if name not in self._hosts and not _is_address(name):
            advice = "add it with --allow-host, or with hosts= where the console is mounted"
            raise HTTPException(400, f"this console does not answer to the name {quoted(name)}; {advice}")

    async def _user(self, request: Request) -> str:
        verdict = await run_in_threadpool(self._authorise, request)
        user = await verdict if inspect.isawaitable(verdict) else verdict
        if user is True:
            return f"somebody at {address_of(request)}"
        if not (isinstance(user, str) and user):  # Such as a response, which is true and yet meant as a refusal.
            raise HTTPException(403, "you are not allowed to use this console")
        return user[:200]

    def _check_change(self, request: Request) -> None:
        """Another site's page can send JSON only if we agree to that, and a browser says where a request is from."""
        headers = request.headers
        if site := headers.get("sec-fetch-site"):
            is_ours = site in ("same-origin", "none")
        else:
            is_ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers["host"]
        if not is_ours:
            raise HTTPException(403, "a change must come from the console's own pages, and not from another site")
        if self._read_only and replies.path_of(request) not in (SIGN_IN, SIGN_OUT):
            raise HTTPException(403, "this console is read-only")
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "a change is sent as application/json")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MOST_BYTES:
            raise HTTPException(413, "a request needs a Content-Length, of 4 MB at most")


def is_public(request: Request) -> bool:
    """Whether it was let in without asking who sent it. The answer must then say nothing about the fleet."""
    return bool(request.scope[_IS_PUBLIC])


def user_of(request: Request) -> str | None:
    user: str | None = request.scope[_USER]
    return user


def address_of(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"


def unless_forwarded(request: Request) -> str:
    """Authorises for `--no-token`, which is for this machine's own users. A proxy would bring in everybody else."""
    if any(name.startswith(_SET_BY_PROXIES) for name in request.headers):
        raise HTTPException(403, "this console has no token, so it refuses what a proxy forwards; leave out --no-token")
    return f"somebody on {socket.gethostname()}"


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ipaddress.ip_address(host).is_loopback)


def _name_in(host: str) -> str:
    with contextlib.suppress(ValueError):
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _refusal(request: Request, refusal: HTTPException) -> Response:
    if replies.is_for_api(request):
        made = replies.as_json({"error": refusal.detail}, refusal.status_code)
    else:
        made = PlainTextResponse(str(refusal.detail), refusal.status_code)
    made.headers.update(refusal.headers or {})
    return made
