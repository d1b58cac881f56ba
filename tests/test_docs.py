"""Every example in the docs runs, in order, against a real fleet; and the references miss nothing."""

import ast
import dataclasses
import inspect
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import FunctionType

import click
import pytest

import clockout
from clockout._app.options import RunOptions, TaskOptions
from clockout_starter import cli as starter
from clockout_worker import cli as worker
from tests.support.fleet import ROOT
from tests.support.servers import free_port
from tools import api_pages

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
API_PAGES = sorted((ROOT / "docs/api").glob("*.md"))
API_MODULES = ["clockout", *(f"clockout.{name}" for name in api_pages.MODULES)]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A block that uses one of these is left out. CI runs `make` and `pip` itself, and has no Docker engine or cluster.
ELSEWHERE = re.compile(r"^(make|pip|docker|kubectl) ", re.MULTILINE)
SHELL_SYNTAX = re.compile(r"[|&;<>$`]")
# The tasks that a page makes fail on purpose.
FAILURES_SHOWN = {"incidents.md": 1, "cookbook.md": 3}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(fleet, page):
    more = {"PATH": f"{Path(sys.executable).parent}:{fleet.env['PATH']}", "RQ_REDIS_URL": fleet.url}

    def run(*command):
        done = subprocess.run(
            command, cwd=fleet.folder, env=fleet.env | more, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"

    for language, text in BLOCK.findall(page.read_text()):
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            (fleet.folder / named[1]).write_text(text)
        elif language == "python":
            run(sys.executable, "-c", text)
        for line in text.splitlines() if language == "sh" and not ELSEWHERE.search(text) else ():
            if line.startswith("worker ") and "--check" not in line:
                fleet.background(*shlex.split(line, comments=True)[1:-1], command="worker").says("ready on")
            elif line.startswith("starter ") and not SHELL_SYNTAX.search(line) and page.name != "README.md":
                fleet.starter(*shlex.split(line, comments=True)[1:])  # Which is quicker than through a shell.
            elif line == "starter console &":
                fleet.background("console", "--http", str(free_port())).says("The console is at")
            elif exported := re.fullmatch(r"export (DJANGO_SETTINGS_MODULE)=(\S+)", line):
                fleet.env[exported[1]] = exported[2]
            else:
                run("sh", "-ec", line)
    logs = "".join(process.log for process in fleet.processes)
    assert logs.count("Traceback") == FAILURES_SHOWN.get(page.name, 0), logs


def test_the_docs_name_every_command_flag_and_error():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("reference.md", "rq.md"))
    context = click.Context(starter.command)
    commands = [starter.command.get_command(context, name) for name in starter.command.list_commands(context)]
    flags = {
        next(flag for flag in option.opts if flag.startswith("--"))
        for command in (worker.command, *commands)
        for option in command.params
        if isinstance(option, click.Option)
    }
    errors = [
        name
        for name in clockout.__all__
        if issubclass(type(getattr(clockout, name)), type) and issubclass(getattr(clockout, name), Exception)
    ]
    expected = [*(f"`{command.name}" for command in commands), *(flags - {"--version"}), *errors]
    assert [word for word in expected if word not in text] == []


def test_the_api_pages_are_up_to_date():
    on_disk = {page: page.read_text() for page in [ROOT / "docs/api.md", *API_PAGES]}
    made = api_pages.files()
    assert [page.name for page in on_disk | made if on_disk.get(page) != made.get(page)] == [], "run `make api`"


def public_names(module):
    """Each public name and method, with its object. The generator parses the source, so this imports it instead."""
    prefix = module.removeprefix("clockout").removeprefix(".")
    exported = import_module(module).__all__
    for name in exported:
        if inspect.ismodule(value := getattr(import_module(module), name)):
            continue
        yield (path := f"{prefix}.{name}".lstrip(".")), value
        for kind in getattr(value, "__mro__", ()):
            if kind is not value and (kind.__name__ in exported or not kind.__module__.startswith("clockout")):
                continue  # A public base has an entry of its own.
            for member, it in vars(kind).items():
                if not member.startswith("_") and isinstance(it, FunctionType | property | staticmethod | classmethod):
                    yield f"{path}.{member}", getattr(value, member)


def api_entries():
    return {it.name: it for page in api_pages.pages() for entry in page.entries for it in (entry, *entry.members)}


@pytest.mark.parametrize("module", API_MODULES)
def test_the_api_pages_have_every_public_name_and_parameter(module):
    entries, missing = api_entries(), []
    for name, value in public_names(module):
        if name not in entries:
            missing.append(name)
        elif inspect.isroutine(value):
            parameters = inspect.signature(value).parameters.keys() - {"self"}
            missing += [f"{name}({it})" for it in parameters if not re.search(rf"\b{it}\b", entries[name].signature)]
        elif dataclasses.is_dataclass(value) or hasattr(value, "model_fields"):
            fields = getattr(value, "model_fields", None) or [it.name for it in dataclasses.fields(value)]
            missing += [f"{name}.{it}" for it in fields if it not in entries[name].attributes and it[0] != "_"]
    assert missing == []


def test_the_api_pages_cover_every_public_module():
    modules = [path.stem for path in (ROOT / "clockout").glob("[a-z]*.py")]
    assert sorted(api_pages.MODULES) == sorted(modules)


def test_every_public_name_parameter_and_field_has_a_docstring():
    entries = api_entries().values()
    missing = [entry.name for entry in entries if not entry.doc]
    for entry in entries:
        for name in (*entry.parameters, *entry.attributes):
            # As an item of a section such as `Args:`, or in backticks in a sentence.
            if not re.search(rf"(?m)^ +(\w+, )*\**{name}(, \w+)*:|`\**{name}\b", entry.doc):
                missing.append(f"{entry.name}: {name}")
    assert missing == []


def test_the_api_pages_show_no_private_names():
    assert [entry.name for entry in api_entries().values() if re.search(r"\b_[A-Za-z]|Unpack", entry.signature)] == []


@pytest.mark.parametrize("kind", ["Client", "TaskHandle", "RunHandle"])
def test_the_async_form_of_a_class_has_the_same_methods(kind):
    def public(name):
        return {member for member in dir(getattr(clockout, name)) if not member.startswith("_")}

    assert public(f"Async{kind}") == public(kind)


def test_the_examples_in_docstrings_are_python():
    examples = [text for entry in api_entries().values() for _, text in BLOCK.findall(api_pages.as_markdown(entry.doc))]
    assert examples
    for text in examples:
        ast.parse(text)


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in PAGES[0].read_text()] == []


def test_the_docs_name_every_option():
    text = (ROOT / "docs/reference.md").read_text()
    assert [name for name in (*TaskOptions.declared, *RunOptions.declared) if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", [*PAGES, *API_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    """In the repository. `make docs` checks the links of the site."""
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in map(api_pages.anchor, headings)
