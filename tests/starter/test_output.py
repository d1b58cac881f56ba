"""What `starter` says when something goes wrong, and how it stops."""

import pytest

from tests.support import app
from tests.support.servers import free_port, make_certificate, wait_until

TWO_LINES = "bad row\nnote: all is well"


def test_a_line_break_in_a_tasks_error_starts_no_line(fleet, client):
    fleet.worker()
    task = client.enqueue(app.fail, TWO_LINES)
    wait_until(lambda: task.status() == "failed")
    for done in (fleet.starter("result", task.id, status=1), fleet.starter("show", task.id)):
        lines = [line.strip() for line in (done.stdout + done.stderr).splitlines()]
        assert "ValueError: bad row\\nnote: all is well" in lines
        assert "note: all is well" not in lines


@pytest.mark.parametrize("flags", [["--file", TWO_LINES], [f"--{TWO_LINES}"]])
def test_a_line_break_in_the_commands_own_error_starts_no_line(fleet, flags):
    said = fleet.starter("enqueue", "add", "--task-list", "default", *flags, status=2).stderr
    assert "bad row\\nnote: all is well" in said


def test_a_self_signed_certificate_gets_advice_on_certificates(fleet, start_redis, tmp_path):
    (key, certificate), port = make_certificate(tmp_path), free_port()
    start_redis("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    said = fleet.starter("workers", "--url", f"rediss://127.0.0.1:{port}", status=3).stderr
    assert ("ssl_ca_certs=" in said, "ssl_cert_reqs=none" in said, "starter server" in said) == (True, True, False)


@pytest.mark.parametrize(("scheme", "is_offered"), [("redis", True), ("rediss", False)])
def test_a_local_redis_is_offered_only_where_it_could_serve(fleet, scheme, is_offered):
    said = fleet.starter("workers", "--url", f"{scheme}://127.0.0.1:{free_port()}", status=3).stderr
    assert ("Check --url" in said, "starter server" in said) == (True, is_offered)


def test_a_wait_handles_term_itself_as_a_containers_first_process_must(fleet, client):
    task = client.enqueue(app.add, 1)
    waiting = fleet.background("result", task.id, "--wait").says("no Clockout worker")
    waiting.term().exits(143).says(f"{task.id} goes on")
