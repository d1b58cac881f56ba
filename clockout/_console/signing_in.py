"""Authorising by a shared token, which a program sends with each request and a browser trades for a cookie."""

import hashlib
import hmac
import time
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from clockout._console import replies
from clockout._console.field_errors import BadFields
from clockout._console.guard import SIGN_IN, SIGN_OUT, address_of
from clockout._console.pages.rendering import render
from clockout._console.replies import Outcome
from clockout._core.errors import InvalidInput
from clockout._fleet import log

VARIABLE = "CLOCKOUT_CONSOLE_TOKEN"

_SHORTEST = 16
_LONGEST_NAME = 80
_GOOD_FOR = 7 * 86400


class Token:
    def __init__(self, token: str) -> None:
        if len(token) < _SHORTEST:
            raise InvalidInput(f"{VARIABLE} must have at least {_SHORTEST} characters; try `openssl rand -hex 24`")
        self._token = _bytes(token)
        # A browser does not keep cookies apart by port, so each token has a name of its own.
        self.cookie = f"clockout-{self._signature('name')[:8]}"

    def __call__(self, request: Request) -> str:
        """Returns who it is. Everybody has the same token, so that is the name which they gave."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.matches(given):
            return request.headers.get("from") or f"a program at {address_of(request)}"
        if name := self.name_on(request.cookies.get(self.cookie, "")):
            return name
        if replies.is_for_api(request):
            raise HTTPException(401, "sign in, or send the token as a Bearer", {"WWW-Authenticate": "Bearer"})
        wanted = urlencode({"next": f"{quote(replies.path_of(request))}?{request.url.query}".removesuffix("?")})
        raise HTTPException(303, "sign in", {"Location": f"{replies.root_of(request)}{SIGN_IN}?{wanted}"})

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(_bytes(given), self._token)

    def ticket(self, name: str) -> str:
        signed = f"{int(time.time()) + _GOOD_FOR}.{_bytes(name).hex()}"
        return f"{signed}.{self._signature(signed)}"

    def name_on(self, ticket: str) -> str | None:
        """None unless it is one of ours, and still good."""
        signed, _, signature = ticket.rpartition(".")
        until, _, name = signed.partition(".")
        is_good = hmac.compare_digest(_bytes(signature), _bytes(self._signature(signed))) and int(until) > time.time()
        return bytes.fromhex(name).decode() if is_good else None

    def _signature(self, text: str) -> str:
        return hmac.new(self._token, _bytes(text), hashlib.sha256).hexdigest()


class _Attempt(BaseModel):
    name: str = ""
    token: str = ""
    next: str = "/"


def link_with(token: str) -> str:
    """The path of a link that signs in."""
    return f"{SIGN_IN}?{urlencode({'token': token})}"


def router(token: Token) -> APIRouter:
    routes = APIRouter()

    def signed_in(request: Request, name: str, reply: Response) -> Response:
        reply.set_cookie(token.cookie, token.ticket(name), _GOOD_FOR, httponly=True, secure=_came_by_tls(request))
        return reply

    @routes.get(SIGN_IN)
    def page(request: Request, next: str = "/") -> Response:
        given = request.query_params.get("token")
        if given and token.matches(given):  # The redirect takes the token out of the address bar.
            return signed_in(request, f"{log.who()}'s link", RedirectResponse(f"{replies.root_of(request)}/", 303))
        return render(request, "sign_in.html", status=403 if given else 200, next=next)

    @routes.post(SIGN_IN)
    def sign_in(request: Request, attempt: _Attempt) -> Response:
        name, wrong = " ".join(attempt.name.split()), {}
        if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
            wrong["name"] = f"give your name, in {_LONGEST_NAME} characters at most"
        if not token.matches(attempt.token.strip()):
            wrong["token"] = "that is not the token"
        if wrong:
            return replies.as_json(replies.explain(BadFields(wrong))[1], 403)
        # A second slash, or what a browser takes for one, would lead to another site.
        is_local = attempt.next[:1] == "/" and attempt.next[1:2].isalpha()
        page = attempt.next if is_local else "/"
        return signed_in(request, name, replies.as_json(Outcome(f"signed in as {name}", page=page)))

    @routes.post(SIGN_OUT)
    def sign_out(request: Request) -> Response:
        reply = replies.as_json(Outcome("signed out", page=SIGN_IN))
        reply.delete_cookie(token.cookie, httponly=True, secure=_came_by_tls(request))
        return reply

    return routes


def _came_by_tls(request: Request) -> bool:
    """Any proxy is believed, since a false claim only makes the claimant's own cookie stricter."""
    headers = request.headers
    schemes = [request.url.scheme, headers.get("x-forwarded-proto", ""), headers.get("origin", "")]
    return (
        any(it.lower().startswith("https") for it in schemes) or "proto=https" in headers.get("forwarded", "").lower()
    )


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
