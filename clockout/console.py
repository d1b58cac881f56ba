"""The web console, to mount in an ASGI app of your own. It needs the extra `console`."""

from collections.abc import Iterable as _Iterable

from clockout._core.errors import InvalidInput as _InvalidInput

try:
    from starlette.types import ASGIApp as _ASGIApp

    from clockout._console import application as _application
    from clockout._console.guard import Authorise as _Authorise
except ModuleNotFoundError as error:
    raise ImportError(f"the console needs {error.name}: pip install 'clockout[console]'") from None

__all__ = ["app"]


def app(
    url: str | None = None,
    *,
    authorise: _Authorise,
    hosts: _Iterable[str] = (),
    read_only: bool = False,
    prefix: str | None = None,
) -> _ASGIApp:
    """Make the web console as an ASGI app, to mount behind your own sign-in.

    Anybody who can use the console can run any activity and stop any worker, so `authorise` is required. Any number of
    processes can serve the console at once.

    Args:
        url: The fleet's Redis. By default it comes from the environment, as for a `Client`.
        authorise: A function that gets every Starlette `Request`, except those for scripts and styles. It returns the
            user's name, which goes in the activity log, or `None` to refuse with a 403. It may be async, and may raise
            an `HTTPException`, such as a redirect to your sign-in page.
        hosts: The host names by which browsers reach the console. `localhost` and IP addresses always work. Other
            names are refused, so that another site cannot point its own name at your console.
        read_only: Whether to refuse every change. Queries and stacks still work.
        prefix: The fleet's key prefix. By default it is `RQ_KEY_PREFIX`, or else `rq`.

    Returns:
        An ASGI app.

    Raises:
        InvalidInput: If `authorise` is not callable.

    Example:
        ```python
        from fastapi import FastAPI, Request

        from clockout import console


        def staff_only(request: Request) -> str | None:
            user = request.scope.get("user")  # Set by your own middleware.
            return user.name if user and user.is_staff else None


        site = FastAPI()
        site.mount("/fleet", console.app(authorise=staff_only, hosts=["ops.example.com"]))
        ```
    """
    if not callable(authorise):
        raise _InvalidInput("authorise must be a function, which takes a request and returns the user's name or None")
    return _application.build(url, prefix=prefix, authorise=authorise, hosts=hosts, read_only=read_only)
