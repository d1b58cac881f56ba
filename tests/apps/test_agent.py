"""The example agent, in a real browser, through a deploy of its worker and of its web server."""

import shutil
import signal
import sys

import pytest
from playwright.sync_api import expect

from tests.console.conftest import browser  # noqa: F401
from tests.support.fleet import ROOT
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


def test_its_tokens_stream_into_a_page_and_go_on_after_a_deploy(fleet, client, browser):  # noqa: F811
    shutil.copytree(ROOT / "examples/agent", fleet.folder, dirs_exist_ok=True)
    model_port, port = free_port(), free_port()
    fleet.env |= {"MODEL_URL": f"http://127.0.0.1:{model_port}"}

    def serve(module, at):
        return fleet.spawn(module, sys.executable, "-m", "uvicorn", f"{module}:api", "--port", at).says("running on")

    model, web, old = serve("model", model_port), serve("web", port), fleet.worker("--term-timeout", "0", app="agent")
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}")
    page.get_by_role("button", name="Ask").click()
    replies = page.locator("main p")
    page.wait_for_function("document.querySelector('main')?.textContent.includes('Your')", polling=10)
    model.signal(signal.SIGSTOP)  # In the middle of its reply.
    expect(replies.nth(1)).not_to_contain_text("refund")

    old.term().exits()
    web.kill()
    source = fleet.folder / "agent.py"
    source.write_text(source.read_text().replace('f"refunded {amount}', 'f"version 2 refunded {amount}'))
    model.signal(signal.SIGCONT)
    serve("web", port), fleet.worker(app="agent")

    page.get_by_role("button", name="Approve").dblclick()
    expect(page.get_by_role("status")).to_have_text("Done.", timeout=30_000)
    said = [
        "Let me look at your order.",
        "Your lamp arrived broken, and I am sorry about that, so I will ask for a refund.",
    ]
    said += ["Approved.", "The money is on its way."]
    expect(replies).to_have_text(said)
    page.reload()
    expect(replies).to_have_text(said)
    page.close()
    run = client.run(client.runs()[0].id)
    assert {it.attempt for it in run.stream()} == {1, 2}
    assert sum("version 2 refunded" in str(it.get("result")) for it in run.history()) == 1
