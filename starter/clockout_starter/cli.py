"""The `starter` command. A command's module is imported only when that command is used, so `--help` imports none."""

import atexit
import gc
from types import ModuleType
from typing import NoReturn

import click

from clockout import __version__
from clockout._cli import shared
from clockout._core.text import suggest

# What `starter --help` says of each command, under its headings.
_SECTIONS = {
    "Send work": {
        "enqueue": "Enqueue a task, or one for each row of a file.",
        "start": "Start a run of a workflow.",
        "schedules": "List, make, pause or delete schedules.",
    },
    "Look at tasks and runs": {
        "result": "Print the result of a task or run, or its status.",
        "show": "Show everything about one task or run.",
        "history": "Show a run's events, and a timeline of its steps.",
        "tasks": "List or search tasks.",
        "runs": "List runs.",
        "stack": "Show where a running task's code is.",
    },
    "Act on tasks and runs": {
        "retry": "Run failed or cancelled tasks again.",
        "cancel": "Ask tasks or runs to stop.",
        "terminate": "End a run at once, with no clean-up.",
        "reset": "Rewind a run to an earlier event.",
        "delete": "Delete tasks, or runs that have ended.",
        "signal": "Send a run a signal.",
        "query": "Ask a run a question.",
        "update": "Send a run an update, and print its answer.",
        "complete": "Finish a task that called complete_later.",
    },
    "Watch the fleet": {
        "workers": "List the workers and what they are running.",
        "lists": "Show the task lists, or pause, resume or purge one.",
        "stats": "Show counts, waits and run times.",
        "log": "Show who did what to the fleet.",
        "doctor": "Check Redis and the fleet, and say what to fix.",
        "console": "Serve the web console.",
    },
    "Change the fleet": {
        "shutdown": "Retire workers, once they have finished their tasks.",
        "restart": "Restart workers in turn, onto new code.",
        "quiet": "Make workers take no more tasks.",
        "resume": "Make quiet workers take tasks again.",
        "autoscale": "Add and retire workers as the load changes.",
    },
    "Set up": {
        "demo": "Retire 2 of 4 busy workers, and see that nothing is lost.",
        "server": "Run a local Redis.",
        "keys": "Make an encryption key, or stop requiring one.",
        "migrate": "Convert what an earlier release stored in Redis.",
    },
}
_NAMES = [name for section in _SECTIONS.values() for name in section]


def _module_of(name: str) -> ModuleType:
    home: ModuleType
    match name:
        case "enqueue" | "start":
            from clockout_starter.commands import enqueue as home
        case "result" | "history":
            from clockout_starter.commands import result as home
        case "runs":
            from clockout_starter.commands import runs as home
        case "tasks":
            from clockout_starter.commands import tasks as home
        case "show" | "stack":
            from clockout_starter.commands import show as home
        case "signal" | "query" | "update" | "complete":
            from clockout_starter.commands import messages as home
        case "retry" | "cancel" | "delete" | "terminate":
            from clockout_starter.commands import actions as home
        case "reset":
            from clockout_starter.commands import reset as home
        case "workers":
            from clockout_starter.commands import workers as home
        case "lists":
            from clockout_starter.commands import lists as home
        case "shutdown":
            from clockout_starter.commands import shutdown as home
        case "restart":
            from clockout_starter.commands import restart as home
        case "quiet" | "resume":
            from clockout_starter.commands import quiet as home
        case "autoscale":
            from clockout_starter.commands import autoscale as home
        case "schedules":
            from clockout_starter.commands import schedules as home
        case "doctor":
            from clockout_starter.commands import doctor as home
        case "migrate":
            from clockout_starter.commands import migrate as home
        case "stats" | "log":
            from clockout_starter.commands import stats as home
        case "console":
            from clockout_starter.commands import console as home
        case "keys":
            from clockout_starter.commands import keys as home
        case "server":
            from clockout_starter.commands import server as home
        case "demo":
            from clockout_starter.commands import demo as home
    return home


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NAMES:
            found: click.Command = getattr(_module_of(cmd_name), cmd_name)
            return found
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"there is no command {cmd_name!r}.{suggest(cmd_name, _NAMES)}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _NAMES))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="clockout %(version)s")
def command() -> None:
    """Give a Clockout fleet work, watch it, and restart or retire workers.

    `starter COMMAND --help` explains a command. Every command takes --url and --json after its name.

    Exit status: 0 done, 1 refused or failed, 2 bad input, 3 Redis unreachable.
    """


def main() -> NoReturn:
    # A command spends most of its time on imports. Garbage collections, then and at the exit, would add a third.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    shared.stop_on_term()
    shared.run(command, "starter", one_line_errors=True)
