"""An autoscaler's warnings: of workers that are slow to join, and of workers that another autoscaler also counts."""

import json
import logging
import math

from clockout._core.text import counted, span
from clockout._fleet.autoscale.goal import Goal, Sample
from clockout._fleet.autoscale.places import Places
from clockout._fleet.autoscale.pool import Look, Pool

log = logging.getLogger("clockout.autoscale")

_LEAST_TIME_TO_BOOT = 30.0
_COMPARE_POOLS_EVERY = 10.0


class Cautions:
    """Each warning is logged once."""

    def __init__(self, pool: Pool, goal: Goal) -> None:
        self._pool = pool
        self._goal = goal
        self._late_boot: float | None = None
        self._compared = -math.inf
        self._overlaps: set[str] = set()

    def review(self, look: Look, places: Places) -> None:
        self._warn_of_late_boots(look, places)
        self._warn_of_overlaps(look.sample)

    def _warn_of_late_boots(self, look: Look, places: Places) -> None:
        if not places.booting or (asked := places.booting[0]) == self._late_boot:
            return
        waited, patience = look.sample.time - asked, places.patience(self._goal)
        if waited < min(max(_LEAST_TIME_TO_BOOT, 2 * places.boot_time), patience / 2):
            return
        self._late_boot = asked
        advice = "If a boot is not that slow, see the log of what the command started"
        if outsiders := sorted(it.name for it in look.outsiders if it.joined / 1000 >= asked):
            filters = json.dumps(self._pool.filters, ensure_ascii=False)
            advice = f"Meanwhile {', '.join(outsiders[:3])} joined, and did not pass the filters {filters}"
        late = "no sign yet of %s, asked for %s ago and to be given up after %s. %s"
        log.warning(late, counted(places.booting.count(asked), "worker"), span(waited), span(patience), advice)

    def _warn_of_overlaps(self, sample: Sample) -> None:
        if not sample.members or sample.time - self._compared < _COMPARE_POOLS_EVERY:
            return
        self._compared = sample.time
        for filters, name in self._pool.shared_with_others(sample.members).items():
            if filters not in self._overlaps:
                self._overlaps.add(filters)
                shared = "worker %s also belongs to an autoscaler with the filters %s, and each may undo the other"
                log.warning(shared, name, filters)
