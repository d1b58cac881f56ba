"""What a list's figures do not say, in the words of both `starter` and the console."""

from clockout._core.models import TaskListInfo
from clockout._core.text import counted


def notes_on(task_list: TaskListInfo) -> list[tuple[str, str]]:
    """Each note is a kind, such as `blocked`, and a text."""
    notes = [("blocked", why) for why in task_list.blocked_because]
    notes += [("parked", why) for why in task_list.parked_because]
    if task_list.batched:
        notes.append(
            ("batched", f"{counted(task_list.batched, 'queued task')} will go in batches with others, and need no slot")
        )
    if task_list.extra_slots:
        notes.append(
            ("heavy", f"the queued tasks that fill several slots need {counted(task_list.extra_slots, 'extra slot')}")
        )
    return notes
