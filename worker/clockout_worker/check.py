"""`worker --check`: say what this code would strand, without joining the fleet or changing anything."""

import ast
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from clockout._cli.shared import Exit, say
from clockout._core.text import counted, inert
from clockout._service.check import Check, Checked
from clockout_worker import source
from clockout_worker.child.serve_decisions import Watchdog
from clockout_worker.process.shared_status import SharedStatus
from clockout_worker.settings import Settings

_MOST_GROUPS = 30
_MOST_IDS = 5
_PROGRESS_EVERY = 2.0


def run(settings: Settings) -> Exit:
    watchdog = Watchdog(SharedStatus(1))
    check = Check(
        settings.store(retry_for=10),
        settings.registry,
        settings.identity,
        settings.app_name,
        lambda it: watchdog(it, ""),
    )
    say(f"checking build {settings.identity.build}")
    runs, stranded_runs = _go_through(check.runs(), "open run", check.open_runs())
    tasks, stranded_tasks = _go_through(check.tasks(), "waiting task", None)
    lines = [*_stranded(stranded_runs, "run"), *_stranded(stranded_tasks, "task")]
    lines += _patches(check, settings.source_roots, is_sure=not stranded_runs)
    if stranded_runs or stranded_tasks:
        lines.append(
            f"this code would strand {len(stranded_runs):,} of {counted(runs, 'open run')} "
            f"and {len(stranded_tasks):,} of {counted(tasks, 'waiting task')}"
        )
    else:
        lines.append(f"ok: this code can go on with {counted(runs, 'open run')} and {counted(tasks, 'waiting task')}")
    click.echo("\n".join(map(inert, lines)))
    return Exit.FAILED if stranded_runs or stranded_tasks else Exit.OK


def _go_through(results: Iterable[Checked], noun: str, total: int | None) -> tuple[int, list[Checked]]:
    """Returns how many were this code's business, and those that it cannot go on with."""
    ours, stranded, shown_at = 0, [], time.monotonic()
    if total:
        say(f"replaying {counted(total, noun)}")
    for number, result in enumerate(results, 1):
        ours += bool(result.id)
        if result.trouble:
            stranded.append(result)
        if time.monotonic() - shown_at >= _PROGRESS_EVERY:
            shown_at = time.monotonic()
            done = f"{number:,} of {counted(max(total, number), noun)}" if total else counted(number, noun)
            say(f"checked {done}; {len(stranded):,} would be stranded")
    return ours, stranded


def _stranded(found: Sequence[Checked], noun: str) -> Iterator[str]:
    """In groups whose reasons differ only in their numbers and values."""
    groups: dict[tuple[str, str], list[Checked]] = defaultdict(list)
    for it in found:
        groups[it.name, re.sub(r"\d+|\(got .*|\(\w+=.*", "", it.trouble or "")].append(it)
    largest = sorted(groups.values(), key=len, reverse=True)
    for group in largest[:_MOST_GROUPS]:
        more = f" and {len(group) - _MOST_IDS:,} more" if len(group) > _MOST_IDS else ""
        yield f"{counted(len(group), noun)} of {group[0].name}: {', '.join(it.id for it in group[:_MOST_IDS])}{more}"
        yield f"  {group[0].id}: {group[0].trouble}" if len(group) > 1 else f"  {group[0].trouble}"
    if others := sum(map(len, largest[_MOST_GROUPS:])):
        yield f"{counted(others, f'more {noun}')}, for other reasons"


def _patches(check: Check, roots: Sequence[Path], *, is_sure: bool) -> Iterator[str]:
    """A run that does not replay may need any of them."""
    others = ", ".join(check.other_builds())
    for id in sorted({*check.runs_without_patch, *_patches_in(roots)}):
        if needing := check.runs_without_patch[id]:
            yield f"patch {id} must stay, for {counted(needing, 'open run')} on its old branch"
        elif is_sure:
            once = f", if every live build has it already ({others})" if others else ""
            yield f"patch {id} can go{once}: no open run is on its old branch"


def _patches_in(roots: Sequence[Path]) -> Iterator[str]:
    """Those that are written out in the source, since no open run may have reached them."""
    for file in (file for root in roots for file in source.files(root)):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(text if b"patched" in (text := file.read_bytes()) else b"")):
                match node:
                    case ast.Call(ast.Attribute(attr="patched") | ast.Name("patched"), [ast.Constant(str(id))]):
                        yield id
