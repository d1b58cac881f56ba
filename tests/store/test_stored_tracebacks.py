"""A failed task's traceback is stored compressed, and read as it was."""

import pytest

from clockout._values import failures
from tests.support import app
from tests.support.stored import KEYS

FRAMES = "".join(f'  File "/shop/steps.py", line {line}, in charge\n    pay(order)\n' for line in range(1, 101))
IN_A_LIBRARY = '  File "/env/site-packages/bank.py", line 7, in pay\n'


def failed_with(client, hand, trace):
    task = client.enqueue(app.echo, "x")
    hand.claim_tasks()
    hand.settle(hand.claims.pop(task.id).failed({"type": "E", "message": "m", "traceback": trace}))
    return task


@pytest.mark.parametrize("trace", ["", "short", FRAMES, "é☃" * 500, "$zlib:a.py:1:eJwDAAAAAAE=", "$zlib:"], ids=len)
def test_a_traceback_is_read_as_it_was(client, hand, trace):
    assert failed_with(client, hand, trace).describe().error["traceback"] == trace


def test_a_long_traceback_takes_a_fraction_of_its_size(client, server, hand):
    task = failed_with(client, hand, FRAMES)
    assert [key for key in server.key_names() if task.id in key] == [KEYS.task + task.id]
    assert server.raw.strlen(KEYS.task + task.id) < len(FRAMES) / 4


@pytest.mark.parametrize("store", [dict, failures.compressed])
def test_the_users_last_line_is_blamed_in_either_form(store):
    assert failures.line_to_blame(store({"traceback": FRAMES + IN_A_LIBRARY})["traceback"]) == "steps.py:100"
