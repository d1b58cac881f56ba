"""Running a function as a workflow in `clockout.testing`, and two or three activities for it to call."""

from datetime import UTC, datetime

from clockout import App, testing

app = App()
START = datetime(2030, 1, 1, tzinfo=UTC)


@app.activity
def echo(value):
    return value


@app.activity
def other(value):
    return value


@app.activity
def fail():
    raise KeyError("gone")


def define(function):
    return App().workflow(function, name="flow")


def start(function, *args):
    return testing.Environment(app, now=START).start(define(function), *args)


def run(function, *args):
    """Its result, once a replay of its history has been seen to agree."""
    started = start(function, *args)
    result = started.result()
    testing.replay(define(function), started.history())
    return result


def kinds(started):
    return [event["type"] for event in started.history()]


def echoed(started):
    """The value of each activity that it scheduled."""
    return [it["input"]["kwargs"]["value"] for it in started.history() if it["type"] == "ActivityTaskScheduled"]
