"""Which shop the code is working for: a request's path says, and a task's headers."""

from contextlib import contextmanager
from contextvars import ContextVar

current = ContextVar("tenant")


@contextmanager
def tenant_is(name):
    token = current.set(name)
    try:
        yield
    finally:
        current.reset(token)


def middleware(get_response):
    def handle(request):
        with tenant_is(request.path.split("/")[1]):
            return get_response(request)

    return handle


def headers():
    return {"tenant": current.get()}
