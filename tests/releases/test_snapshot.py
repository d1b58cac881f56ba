"""The snapshot of 0.2 is complete, and does not go stale. These tests read the pinned files, and no code of today's."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.releases import install, snapshot

SNAPSHOT, LAYOUT = (install.pinned(install.SECOND, name) for name in ("redis", "layout"))
YEAR = 365 * 24 * snapshot.HOUR

KEYS_NOT_CAUGHT = {
    "never": "it is never written",
    "rq_channel": "it is a channel, not a key",
    "suspended": "only RQ's own command writes it, and it would stop all the other work",
    "next_history": "it lasts only between two calls of a reset or a continuation",
}
FIELDS_NOT_CAUGHT = {
    "ask.taken_until": "it lasts only while a decider answers a query",
    "ask.note": "it lasts only until the next decider takes that query",
    "parking.wanted_until": "it lasts only between two steps of releasing over 100 parked tasks",
    "rq_worker.death": "only RQ's own workers write it",
    "run.audit_cursor": "it lasts only between two steps of auditing a run with very many open commands",
    "run.closing_until": "it lasts only between two decisions, after a signal has raced a close",
    "worker.taken_back": "it lasts only between two steps of recovering over 200 claims",
}
BLANK = {"worker.why_host_stays"}  # Any other field must have a value to count.


def kind_of(key):
    """Its name in `Keys`. One name may begin another, and then the longer is meant."""
    found = [name for name, it in LAYOUT["keys"].items() if key == it or (it[-1] in ": " and key.startswith(it))]
    return max(found, key=lambda name: len(LAYOUT["keys"][name]), default=None)


def records_of(kind):
    for key, stored in SNAPSHOT["keys"].items():
        if kind_of(key) == kind:
            yield from [entry for _, entry in stored["value"]] if stored["type"] == "stream" else [stored["value"]]


def is_caught(kind, name, field):
    """A field that begins or ends with a colon has a varying part there."""
    pattern = re.sub(r"^:", ".+:", re.sub(r":$", ":.+", field))
    return any(
        re.fullmatch(pattern, stored) and (value or f"{kind}.{name}" in BLANK)
        for record in records_of(kind)
        for stored, value in record.items()
    )


def test_it_has_a_key_of_each_kind():
    assert LAYOUT["keys"].keys() - set(map(kind_of, SNAPSHOT["keys"])) == KEYS_NOT_CAUGHT.keys()


def test_it_has_each_field():
    declared = [(kind, *it) for kind, fields in LAYOUT["fields"].items() for it in fields.items()]
    assert {f"{it[0]}.{it[1]}" for it in declared if not is_caught(*it)} == FIELDS_NOT_CAUGHT.keys()


def test_it_has_open_runs_of_both_engines_and_one_that_was_marked():
    def begins(id):
        assert SNAPSHOT["keys"][f"rq:clockout:run:{id}"]["value"]["status"] == "running"
        first = json.loads(SNAPSHOT["keys"][f"rq:clockout:history:{id}"]["value"][0])
        return first["engine"], first.get("rules"), first.get("needs")

    assert begins("run-engine-1") == begins("run-engine-1-of-0-2") == (1, None, None)
    assert begins("run-sleeping") == (2, None, None)
    assert begins("run-engine-1-marked") == (2, 1, ["messaging"])
    marked = map(json.loads, SNAPSHOT["keys"]["rq:clockout:history:run-engine-1-marked"]["value"])
    assert [(it["name"], it["value"]) for it in marked if it["type"] == "MarkerRecorded"] == [("needs", "messaging")]


def test_loading_moves_every_time_that_was_still_to_come():
    """But for a schedule's next tick, which must stay on its calendar. One that has passed only fires once."""

    def times_to_come(value):
        numbers = re.findall(r"(?<![\w.])(?:\d{10}(?=\.)|\d{13}|\d{16})(?!\w)", json.dumps(value))
        millis = {int(it.ljust(13, "0")[:13]) for it in numbers}
        return {it for it in millis if SNAPSHOT["taken"] < it < SNAPSHOT["taken"] + 60 * YEAR}

    left = {
        kind_of(key)
        for key, stored in SNAPSHOT["keys"].items()
        if times_to_come(snapshot.moved(key, stored, 100 * YEAR)[1])
    }
    assert left == {"schedule"}


def test_an_earlier_release_can_import_the_recorder(earlier, tmp_path):
    command = [sys.executable, "-P", "-m", "tests.releases.record", "--help"]
    done = subprocess.run(command, env=os.environ | earlier, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("release", [install.SECOND, install.THIRD])
@pytest.mark.parametrize("name", ["redis", "documents", "surface"])
def test_it_names_no_folder_of_whoever_recorded_it(release, name):
    text = json.dumps(install.pinned(release, name))
    assert re.findall(r"""[\s"'=]/\w+/[\w/.-]+""", text) == []
