"""What actions on many tasks or runs share: they can be stopped half-way, and may pass some over."""

from collections.abc import Callable, Sequence

from clockout._console.changes import Doing
from clockout._console.progress import HungUp
from clockout._core.text import counted, first_few


def run_until_stopped(doing: Doing, total: int, work: Callable[[Callable[[int], object]], object]) -> bool:
    """`work` is given a function to tell its progress to. Returns whether it was stopped."""
    try:
        work(lambda done: doing.tell(done, total) if done < total else None)
    except HungUp:
        return True
    return False


def rest_in_words(count: int, noun: str) -> str:
    return f"It was stopped there, which leaves {counted(count, noun)} untouched."


def passed_over(reasons: Sequence[str], noun: str, verb: str = "Passed over") -> list[str]:
    return [f"{verb} {counted(len(reasons), noun)}: {first_few(reasons, separator='; ')}"] if reasons else []
