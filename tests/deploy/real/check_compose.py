import json
import subprocess

from tests.support.fleet import ROOT


def test_compose_accepts_the_file(tmp_path):
    """This needs no Docker engine, and starts nothing."""
    command = [
        ROOT / ".venv-tools/bin/docker-compose",
        "--file",
        ROOT / "docker-compose.yml",
        "config",
        "--format=json",
    ]
    done = subprocess.run(command, env={"HOME": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["services"]["worker"]["restart"] == "unless-stopped"
