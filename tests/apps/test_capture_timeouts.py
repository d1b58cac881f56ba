"""Under `testing.capture`, an activity that really runs has its timeouts enforced in real time."""

import threading

from clockout import App, Client, Retry, activity, testing
from tests.support.servers import wait_until

app = App(defaults={"retry": Retry(attempts=1)})


@app.activity(start_to_close=0.05)
def hang() -> None:
    activity.sleep(600)


@app.activity
def wait_for_a_hanging_task() -> str:
    task = Client().enqueue(hang)
    try:
        task.result()
    except Exception:
        return task.status()
    return "completed"


def test_a_timeout_strikes_again_after_a_pause_in_which_no_thread_is_left():
    with testing.capture(app) as queue:
        for _ in range(2):
            Client().enqueue(hang)
            assert [it.status for it in queue.drain()] == ["timed_out"]
            wait_until(lambda: "clockout-deadlines" not in {it.name for it in threading.enumerate()})


def test_only_the_inner_of_two_attempts_times_out():
    with testing.capture(app):
        assert Client().enqueue(wait_for_a_hanging_task).result() == "timed_out"
