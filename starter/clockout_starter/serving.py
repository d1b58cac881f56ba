"""Serving the console from this process."""

import os
import secrets
import socket
from collections.abc import Callable, Sequence
from typing import Any

from clockout._core.errors import InvalidInput, Refused
from clockout._core.small_tools import never
from clockout_starter import interrupts


def check_installed() -> None:
    try:
        import uvicorn  # noqa: F401

        import clockout.console  # noqa: F401
    except ImportError:
        raise Refused("the console needs more packages: pip install 'clockout[console]'") from None


class ConsoleServer:
    """It is listening from when it is made."""

    def __init__(
        self,
        url: str | None,
        address: tuple[str, int],
        *,
        hosts: Sequence[str] = (),
        read_only: bool = False,
        no_token: bool = False,
    ) -> None:
        check_installed()
        from clockout._console import application, guard, signing_in

        host, port = address
        given = os.environ.get(signing_in.VARIABLE, "").strip()
        if no_token and not guard.is_loopback(host):
            raise InvalidInput(f"other machines can reach {host}, so the console needs its token. Leave out --no-token")
        if no_token and given:
            raise InvalidInput(f"{signing_in.VARIABLE} is set, so leave out --no-token, or unset it")
        # A token that was given is a lasting secret, and is never printed.
        self._made_token = None if given or no_token else secrets.token_hex(24)
        authorise: guard.Authorise = guard.unless_forwarded if no_token else signing_in.Token(self._made_token or given)
        self._app = application.build(url, authorise=authorise, hosts=[host, *hosts], read_only=read_only)
        try:
            self._socket = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Refused(f"cannot listen on {host}:{port}: {why}. Choose another address with --http.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Which its connections inherit.
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # A browser cannot open "every address".
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        self._link = self._made_token and self._url.rstrip("/") + signing_in.link_with(self._made_token)

    @property
    def document(self) -> dict[str, Any]:
        return {"url": self._url, "link": self._link, "token": self._made_token}

    @property
    def in_words(self) -> list[str]:
        note = "That link signs you in, until the console stops. Share it only with those who may use the console."
        return [f"The console is at {self._link or self._url}", *([note] if self._link else [])]

    def run(self, unless: Callable[[], bool] = never) -> None:
        """Until INT or TERM. `unless` says whether one of those has come already."""
        import uvicorn

        from clockout._console import progress

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                progress.CLOSING.set()
                await super().shutdown(sockets)

        config = uvicorn.Config(self._app, log_level="warning", server_header=False, timeout_graceful_shutdown=10)
        server = Server(config)

        # For a signal that comes before uvicorn listens for them, and for the one that it raises again at its end.
        def stop(_: int) -> None:
            server.should_exit = True

        with interrupts.handled_by(stop), self._socket:
            if not unless():
                server.run([self._socket])
