"""Schedules under `testing.capture`. They tick only while a test lets time pass, by the rules of the real ones."""

from collections.abc import Callable
from dataclasses import dataclass

from clockout._app.app import Registry
from clockout._app.calls import Call, readable_input
from clockout._app.definitions import Definition
from clockout._app.options import SCHEDULED_FOR
from clockout._app.schedule import Schedule
from clockout._client.submit import Submit
from clockout._core.errors import NotFound
from clockout._core.limits import millis
from clockout._core.models import ScheduleInfo, Status
from clockout._core.times import from_millis
from clockout._fleet.schedules import plans, putting, ticks
from clockout._fleet.schedules.ticks import NEVER, IfUnfinished, Progress
from clockout._testing.world import World


@dataclass
class _Held:
    schedule: Schedule
    progress: Progress
    is_paused: bool = False
    last_id: str | None = None
    skipped: int = 0


class CapturedSchedules:
    """The methods of `Inspect` and `Control` that are for schedules."""

    def __init__(self, registry: Registry, world: World, submit: Submit, status_of: Callable[[str], Status]) -> None:
        self._in_code, self._world, self._submit, self._status_of = registry.schedules, world, submit, status_of
        self._schedules = {name: _Held(it, self._from_now(it)) for name, it in self._in_code.items()}
        for schedule in self._in_code.values():
            world.resolve(schedule.call.kind, schedule.call.name)

    def put_schedule(self, schedule: Schedule, *_: Definition) -> bool:
        self.refuse_to_put_over_code(schedule.name)
        held = self._schedules.setdefault(schedule.name, _Held(schedule, self._from_now(schedule)))
        putting.refuse_to_replace(schedule, held.schedule.call.options.given)
        if held.schedule.timing.plain() != schedule.timing.plain():
            held.progress = self._from_now(schedule)._replace(last_fired=held.progress.last_fired)
        held.schedule = schedule
        return True

    def refuse_to_put_over_code(self, name: str) -> None:
        if name in self._in_code:
            raise putting.cannot_put(name)

    def delete_schedule(self, name: str) -> None:
        if name in self._in_code:
            raise putting.cannot_delete(name)
        del self._schedules[self._schedule(name).schedule.name]

    def pause_schedule(self, name: str, paused: bool) -> None:
        held = self._schedule(name)
        if held.is_paused and not paused:
            progress, first = held.progress, self._from_now(held.schedule).next_tick
            is_owed = progress.next_tick <= progress.owed_until
            held.progress = progress._replace(resumes_at=first) if is_owed else progress._replace(next_tick=first)
        held.is_paused = paused

    def schedules(self, prefix: str, limit: int | None, offset: int) -> list[ScheduleInfo]:
        plans.check_page(prefix, limit, offset)
        names = sorted(name for name in self._schedules if name.startswith(prefix))
        return [self._info(self._schedules[name]) for name in names[offset:][:limit]]

    def advance(self, seconds: float) -> None:
        world = self._world
        until = world.now + millis(seconds)
        while True:
            world.advance(0)
            for held in [it for it in self._schedules.values() if self._is_ready(it)]:
                self._fire(held)
            if any(map(self._is_ready, self._schedules.values())):
                continue
            coming = (it.progress.next_tick for it in self._schedules.values() if not it.is_paused)
            stop = min([until, *(tick for tick in coming if tick > world.now)])
            if not world.run_to(lambda: any(map(self._is_ready, self._schedules.values())), stop):
                world.now = stop
                if stop == until and not any(map(self._is_ready, self._schedules.values())):
                    break
        if bug := world.first_bug():
            raise bug

    def _is_open(self, id: str) -> bool:
        return self._status_of(id) in ("queued", "running")

    def _is_ready(self, held: _Held) -> bool:
        if held.is_paused or held.progress.next_tick > self._world.now:
            return False
        waits = ticks.if_unfinished(held.schedule.overlap, held.schedule.catch_up) is IfUnfinished.WAIT
        return not (waits and held.last_id and self._is_open(held.last_id))

    def _fire(self, held: _Held) -> None:
        schedule, now = held.schedule, self._world.now
        tick = ticks.step(schedule.timing, held.progress, now, overlap=schedule.overlap, catch_up=schedule.catch_up)
        held.progress = held.progress._replace(next_tick=tick.following, owed_until=tick.owed_until)
        if tick.time is None:
            return
        if tick.if_unfinished is IfUnfinished.SKIP and held.last_id and self._is_open(held.last_id):
            held.skipped += 1
            return
        held.last_id = self._start(schedule.call, tick.time)
        held.progress = held.progress._replace(last_fired=now)

    def _start(self, call: Call, tick: int) -> str:
        call = call.with_options(type(call.options)({**call.options.given, SCHEDULED_FOR: tick}))
        return self._submit.enqueue(call)[0] if call.kind == "activity" else self._submit.start(call).id

    def _from_now(self, schedule: Schedule) -> Progress:
        return Progress(schedule.next_after(self._world.now) or NEVER)

    def _schedule(self, name: str) -> _Held:
        if name not in self._schedules:
            raise NotFound(f"there is no schedule named {name}.")
        return self._schedules[name]

    def _info(self, held: _Held) -> ScheduleInfo:
        schedule, tick = held.schedule, held.progress.next_tick
        return ScheduleInfo(
            name=schedule.name,
            rule=schedule.rule,
            target=schedule.call.name,
            paused=held.is_paused,
            last=from_millis(held.progress.last_fired),
            last_id=held.last_id,
            next=None if held.is_paused or tick == NEVER else from_millis(tick),
            skipped=held.skipped,
            catch_up=schedule.catch_up,
            in_code=schedule.name in self._in_code,
            timezone=schedule.timing.plain()[2],
            input=readable_input(**schedule.call.input),
            last_status=self._status_of(held.last_id) if held.last_id else None,
        )
