"""An app with nothing but the usual `sentry_sdk.init`. Its transport is slow, so that only a flush delivers."""

import os
import time

import sentry_sdk
from sentry_sdk.transport import Transport

from clockout import App, Retry, WorkflowFailed, activity, workflow
from tests.support.ledger import note


class HeldUntilFlushed(Transport):
    def __init__(self, options):
        super().__init__(options)
        self.held = []

    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            self.held.append(event)

    def flush(self, timeout, callback=None):
        while self.held:
            note("sentry", sent=self.held.pop(0), version=sentry_sdk.VERSION)


sentry_sdk.init("http://key@127.0.0.1:9/1", transport=HeldUntilFlushed)
sentry_sdk.set_tag("service", "shop")
if os.environ.get("GREETS"):
    sentry_sdk.capture_message("imported")
app = App()


def fail(user):
    if user:
        sentry_sdk.set_user({"id": user})
        sentry_sdk.add_breadcrumb(message=user)
    raise ValueError(f"kaboom {user}")


@app.activity(retry=Retry(2, delay=0))
def plain(user: str):
    fail(user)


@app.activity
async def awaited(user: str):
    fail(user)


@app.activity(start_to_close=0.2)
def slow():
    activity.sleep(60)


@app.activity(start_to_close=0.2)
def deaf():
    while True:
        try:
            time.sleep(60)
        except BaseException:
            continue


@app.activity
def die():
    os._exit(1)


@app.workflow
async def buggy():
    await workflow.sleep(0.01)
    return {}["bug"]


@app.workflow
async def payout():
    raise WorkflowFailed("the books do not balance", type="Imbalance")


if os.environ.get("TICKS"):

    @app.every(3600)
    def tick():
        fail("ticker")


@app.on_exit
def leave():
    sentry_sdk.capture_message("leaving")
