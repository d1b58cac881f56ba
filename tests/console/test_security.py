"""Who may get in, what they may change, and what they never see."""

import json
import pickle
import re
import time

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.responses import RedirectResponse
from fastapi.testclient import TestClient
from rq import Queue

from clockout import InvalidInput, console
from clockout._console import signing_in
from clockout._console.masking import masked_text
from tests.support import app
from tests.support.servers import free_port, wait_until

TOKEN = "a token of some length"
PAUSE = {"url": "/api/lists/pause", "json": {"name": "default"}}


def changes(web):
    """Every one that the API has."""
    paths = web.get("/api/openapi.json").json()["paths"]
    found = [re.sub(r"\{\w+\}", "pause", path) for path, methods in paths.items() if set(methods) - {"get"}]
    assert len(found) > 10
    return found


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--http", "0.0.0.0:8089", "--no-token"], "", "other machines can reach"),
        (["--no-token"], TOKEN, "CLOCKOUT_CONSOLE_TOKEN is set"),
        ([], "short", "at least 16"),
    ],
)
def test_it_does_not_start_with_less_protection_than_it_needs(fleet, flags, token, message):
    assert message in fleet.starter("console", *flags, status=2, env={"CLOCKOUT_CONSOLE_TOKEN": token}).stderr


def test_a_taken_port_is_said(fleet, server):
    assert "cannot listen" in fleet.starter("console", "--http", server.port, status=1).stderr


def test_by_default_it_makes_a_token_and_prints_a_link_that_signs_in(fleet):
    def start():
        process = fleet.background("console", "--http", str(free_port()), "--json").says("}")
        return json.loads(process.log)

    printed, other = start(), start()
    with httpx.Client(base_url=printed["url"], trust_env=False, timeout=30) as web:
        assert web.get("/sign-in", params={"token": other["token"]}).status_code == 403
        assert (web.get("/api/workers").status_code, web.post(**PAUSE).status_code) == (401, 401)
        assert web.get("/api/workers", headers={"Authorization": f"Bearer {printed['token']}"}).json() == []
        assert web.get(printed["link"]).headers["location"] == "/"
        assert web.get("/api/workers").json() == []


def test_a_token_that_was_given_is_not_printed(fleet, serve):
    serve(env={"CLOCKOUT_CONSOLE_TOKEN": "t" * 20}).get("/")
    assert "t" * 20 not in fleet.processes[-1].log


def test_with_no_token_it_refuses_what_a_proxy_forwards(web):
    assert web.get("/api/workers").status_code == 200
    for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"):
        assert web.get("/api/workers", headers={name: "127.0.0.1"}).status_code == 403


@pytest.mark.parametrize("path", ["/sign-in", "/static/missing.css"])
def test_an_error_page_tells_a_stranger_nothing_about_redis(fleet, server, path):
    with TestClient(console.app(fleet.url, authorise=lambda _: None, hosts=["testserver"])) as web:
        reply = web.get(path)
    assert (reply.status_code, str(server.port) in reply.text) == (404, False)


def test_with_a_token_nothing_is_shown_or_changed_without_it(serve, client):
    web = serve(env={"CLOCKOUT_CONSOLE_TOKEN": TOKEN})
    assert web.get("/fleet?state=idle").headers["location"] == "/sign-in?next=%2Ffleet%3Fstate%3Didle"
    assert "redis://" not in web.get("/sign-in").text
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert web.get("/api/workers", headers=headers).status_code == 401
        assert web.post(**PAUSE, headers=headers).status_code == 401
    assert client.log() == []
    assert web.post(**PAUSE, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    reply = web.post("/sign-in", json={"name": "Ada", "token": TOKEN, "next": "//elsewhere.example"})
    assert (reply.json()["page"], web.get("/").status_code) == ("/", 200)
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert TOKEN not in reply.headers["set-cookie"]


def test_a_ticket_cannot_be_altered_and_ends_with_its_week_or_its_token(monkeypatch):
    token = signing_in.Token(TOKEN)
    ticket = token.ticket("Zoë")
    assert token.name_on(ticket) == "Zoë"
    assert not token.name_on("9" + ticket)
    assert not token.name_on(ticket.replace(b"Zo".hex(), b"Jo".hex()))
    assert not signing_in.Token(TOKEN + "2").name_on(ticket)
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 8 * 86400)  # noqa: B008
    assert not token.name_on(ticket)


def test_it_answers_only_to_its_own_names_and_always_sends_its_policy(serve):
    web = serve("--allow-host", "Ops.Example.com")
    names = {"localhost:1": 200, "[::1]:1": 200, "ops.example.com": 200, "other.example": 400, "127.0.0.1.example": 400}
    for name, status in names.items():
        reply = web.get("/", headers={"Host": name})
        assert reply.status_code == status
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "unsafe" not in reply.headers["content-security-policy"]


def test_no_change_can_come_from_another_site_or_to_a_read_only_console(serve, client):
    web, viewer = serve(), serve("--read-only")
    for path in changes(web):
        for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            assert web.post(path, json={"name": "default"}, headers=headers).status_code == 403
        assert web.post(path, content='{"name": "default"}', headers={"Content-Type": "text/plain"}).status_code == 415
        assert viewer.post(path, json={"name": "default"}).json() == {"error": "this console is read-only"}
    assert client.log() == []
    assert web.post(**PAUSE, headers={"Origin": str(web.base_url)}).status_code == 200
    client.enqueue(app.add, 1)
    for path in ("/lists", "/tasks"):
        wait_until(lambda: "data-working" not in web.get(path).text + viewer.get(path).text)  # noqa: B023
        assert ("data-action" in web.get(path).text, "data-action" in viewer.get(path).text) == (True, False)


def finished_page(web, path):
    """A search answers at once, and shows its rows when it has them."""
    return wait_until(lambda: "data-working" not in (page := web.get(path).text) and page)


@pytest.mark.redis("--user", "ops", "on", ">hunter2", "~*", "&*", "+@all")
def test_no_password_is_shown(fleet, client, server, serve):
    web = serve("--url", f"redis://ops:hunter2@127.0.0.1:{server.port}/0")
    fleet.worker()
    secrets = {"login": [{"Password": "hunter2"}], "dsn": "postgres://me:hunter2@db/x", "user": "shown"}
    client.enqueue(app.fail.options(id="bad", headers={"Authorization": "Bearer hunter2"}), "api_key=hunter2 shown")
    client.enqueue(app.echo.options(id="task"), secrets).result(20)
    client.start(app.catching.options(id="run"), "echo", {"value": secrets}, {}).result(20)
    for path in ("/tasks/task", "/tasks/bad", "/tasks?status=failed", "/tasks?group_by=error", "/runs/run"):
        for text in (finished_page(web, path), web.get(f"/api{path}").text):
            assert ("hunter2" in text, "shown" in text) == (False, True), path
    assert "hunter2" not in web.get("/api/runs/run/history").text + web.get("/").text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("connect(password='a b', user=x)", "connect(password='***', user=x)"),
        ('{"api_key": "a\\"b", "n": 1}', '{"api_key": "***", "n": 1}'),
        ("Authorization: Bearer abc", "Authorization: ***"),
        ("limit 3 for access_token=abc, 4 waiting", "limit 3 for access_token=***, 4 waiting"),
        ("bad token: it has expired; max_tokens=5", "bad token: it has expired; max_tokens=5"),
    ],
)
def test_a_secret_in_text_is_hidden_and_a_sentence_is_not(text, shown):
    assert masked_text(text) == shown


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(server, web, tmp_path):
    trap = Trap(tmp_path / "sprung")
    job = Queue(connection=server.raw).enqueue("os.getpid", trap, meta={"it": trap})
    for path in ("/tasks", "/tasks?match=a%3D1", f"/tasks/{job.id}", f"/api/tasks/{job.id}", "/lists", "/"):
        assert web.get(path).status_code == 200
    assert web.post("/api/tasks/delete", json={"ids": [job.id]}).json()["count"] == 1
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap)).close()
    assert trap.path.exists()


def test_a_mounted_console_asks_its_host_who_may_use_it_and_keeps_to_its_prefix(fleet, client):
    async def authorise(request):
        if (user := request.headers.get("x-user")) is None:
            raise HTTPException(303, headers={"Location": "/login"})
        return {"ada": "ada", "confused": RedirectResponse("/login")}.get(user)

    site = FastAPI()
    site.mount("/fleet", console.app(fleet.url, authorise=authorise, hosts=["testserver"]))
    with TestClient(site, follow_redirects=False) as web:
        assert web.get("/fleet/").headers["location"] == "/login"
        assert [web.get("/fleet/", headers={"x-user": it}).status_code for it in ("bob", "confused")] == [403, 403]
        web.headers["x-user"] = "ada"
        assert web.post("/fleet/api/lists/pause", json={"name": "default"}).status_code == 200
        links = set(re.findall(r'(?:href|src)="([^"#]+)"', web.get("/fleet/fleet").text))
        assert {web.get(it).status_code for it in links} == {200}
    assert wait_until(client.log)[0].who == "ada (console)"
    with pytest.raises(TypeError, match="authorise"):
        console.app(fleet.url)
    with pytest.raises(InvalidInput, match="authorise"):
        console.app(fleet.url, authorise=None)
