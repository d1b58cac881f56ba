"""Turning a new fork into a fresh Python, which reads a `Brief` and goes on in `importing_child.py`."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from clockout._app.process_hooks import ProcessInfo
from clockout._core.threads import Waker
from clockout._core.version import __version__
from clockout._fleet.membership import Identity
from clockout_worker import devices
from clockout_worker.child.child import Child
from clockout_worker.process.shared_memory import unnamed_file
from clockout_worker.process.shared_status import SharedStatus
from clockout_worker.restart import launch
from clockout_worker.settings import OwnImport, Settings

_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from clockout_worker.importing_child import main; main(int(sys.argv[2]))"
)


class Brief(NamedTuple):
    version: str
    argv: list[str]
    plan: OwnImport
    roots: list[str]
    identity: Identity
    url: str
    # On a cluster, the nodes that have the fleet's slot. Those in the URL may have gone.
    holders: list[tuple[str, int]]
    name: str
    slots: int
    # Pickled, so that its module is imported after the app, as it is in the supervisor.
    serve: bytes
    info: ProcessInfo | None
    # Descriptors.
    memory: int
    messages: int
    lifeline: int
    supervisor: tuple[int, int]


def become_new_python(
    settings: Settings,
    name: str,
    status: SharedStatus,
    serve: Callable[[Child], None],
    supervisor: Waker,
    messages: int,
    lifeline: int,
    info: ProcessInfo | None,
) -> NoReturn:
    """It begins with the folder, the path and the environment that the worker had before its own import."""
    started, memory = launch.current(), status.memory.descriptor
    assert settings.own_import is not None
    assert memory is not None
    brief = Brief(
        version=__version__,
        argv=started.argv,
        plan=settings.own_import,
        roots=[os.path.abspath(it) for it in settings.source_roots],
        identity=settings.identity,
        url=settings.url,
        holders=settings.nodes.holders,
        name=name,
        slots=status.slots,
        serve=pickle.dumps(serve),
        info=info,
        memory=memory,
        messages=messages,
        lifeline=lifeline,
        supervisor=(supervisor.fd, supervisor.writer),
    )
    with open(descriptor := unnamed_file(), "wb", closefd=False) as file:
        pickle.dump(brief, file)
        file.seek(0)
    for kept in (descriptor, memory, messages, lifeline, *brief.supervisor, *brief.plan.outputs):
        os.set_inheritable(kept, True)
    with contextlib.suppress(OSError):
        os.chdir(started.real_folder)
    options = vars(subprocess)["_args_from_interpreter_flags"]()
    command = [sys.executable, *options, "-P", "-c", _PROGRAM, json.dumps(started.path), str(descriptor)]
    visible = {devices.VISIBLE: (info and info.device) or ""} if settings.identity.devices else {}
    os.execve(sys.executable, command, started.first_environment | visible)
