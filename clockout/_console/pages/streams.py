"""What stream.html shows."""

from clockout._console.state import State
from clockout._streams.latest import Latest


def stream_of(console: State, id: str) -> Latest:
    """Of a task or a run."""
    return console.read(("stream", id), lambda: console.service.inspect.run_views.latest_chunks(id))
