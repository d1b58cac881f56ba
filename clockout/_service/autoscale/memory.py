"""What an autoscaler stores, so that the next one goes on where it stopped."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from clockout._service.autoscale.places import Places
from clockout._service.autoscale.pool import Serves
from clockout._service.autoscale.rest import Rest


@dataclass(frozen=True)
class Memory:
    places: Places = field(default_factory=Places)
    slots: float | None = None
    run_time: float | None = None
    serves: Serves | None = None
    requests: tuple[str, ...] = ()
    rest: Rest = field(default_factory=Rest)
    # Why it cannot get the workers that it asks for. This one is for `doctor`.
    trouble: str = ""

    def dump(self) -> bytes:
        return _ADAPTER.dump_json(self)

    @staticmethod
    def load(stored: bytes | None) -> "Memory | None":
        """What cannot be read is learned again."""
        try:
            return _ADAPTER.validate_json(stored or b"")
        except ValidationError:
            return None


_ADAPTER = TypeAdapter(Memory)
