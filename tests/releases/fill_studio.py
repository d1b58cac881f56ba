"""One of everything that release 0.3 can store, beyond what `record.fill` leaves."""

import contextlib
import sqlite3

from pydantic import SecretStr

from tests.releases import studio
from tests.releases.app import AGES
from tests.releases.fill_shop import LEASE, Filler
from tests.releases.shop import SHOP
from tests.support.servers import wait_until

WITH_OUTBOX = """
    from tests.releases.studio import app, outbox_in

    app.outbox(outbox_in("."))
"""
KEEP_ROWS = "CREATE TRIGGER keep BEFORE DELETE ON clockout_outbox BEGIN SELECT RAISE(ABORT, 'kept'); END"


class StudioFiller(Filler):
    """The ids of tasks and runs with large values are not noted, since their documents would be as large."""

    def before(self):
        self.outbox = studio.outbox_in(self.fleet.folder, self.client)
        self.outbox.create_table()

    def after(self, busy):
        """`busy` is the worker that `record.fill` leaves draining. This ends with the death of the whole fleet."""
        fleet, flags = self.fleet, ["--concurrency", 16, *LEASE]
        shop_lists = ["shop", "strays", "--decider-list", "shop", "--decider-list", "strays"]
        doomed = [busy, fleet.worker(*shop_lists, *flags, name="main", app=SHOP)]
        doomed.append(fleet.worker("studio", *flags, name="studio", app=fleet.write("relaying", WITH_OUTBOX)))
        self.lanes()
        self.gates()
        self.unique_tasks()
        self.tokens()
        self.entities()
        self.other_runs()
        self.parked()
        self.values()
        self.streams()
        self.maps_and_sessions()
        self.orders_and_batches()
        self.relayed_row()
        self.kill_together(doomed)
        self.unheard()

    def values(self):
        for state, task_list, until in (("queued", "later", None), ("completed", "studio", "completed")):
            self.task(f"task-noted-{state}", studio.echo, studio.NOTED, task_list=task_list, until=until)
            self.task(f"task-large-{state}", studio.echo, studio.LARGE, task_list=task_list, until=until)
        self.task("task-partly-set", studio.fields_set, studio.Patch(year=0), task_list="later")
        self.task("task-attempts", studio.develop, until="failed")
        run = self.run("run-large", studio.editing, studio.LARGE)
        wait_until(lambda: "signal text" in (run.describe().waits_for or ""))
        run.signal("text", studio.LARGE)
        wait_until(lambda: "signal go" in (run.describe().waits_for or ""))
        self.ids = [id for id in self.ids if "-large" not in id]
        if "CLOCKOUT_KEYS" in self.fleet.env:
            self.task("task-secret", studio.reveal, SecretStr("hush"), task_list="later")

    def streams(self):
        self.task("task-spoken", studio.speak, ["one", "two"], until="completed")
        next(iter(self.task("task-speaking", studio.speak, ["three"], "speak").stream(timeout=30)))
        self.run("run-narrating", studio.narrating, until="ActivityTaskCompleted")

    def maps_and_sessions(self):
        self.run("run-mapped", studio.rendering, 3, until="MapItemsEnded")
        self.run("run-mapping", studio.rendering, 7)
        self.run("run-session", studio.recording, "studio")
        self.run("run-session-unclaimed", studio.recording, "later")
        for event in ("render 3", "render 4", "mix"):
            self.fleet.sees(event)

    def orders_and_batches(self):
        for scene in (1, 2, 3, 4):
            self.task(f"task-scene-{scene}", studio.cut, "reel", scene, until="running" if scene == 1 else None)
        for number in range(6):
            self.task(f"task-batch-{number}", studio.index, "title", task_list="studio" if number < 3 else "later")
        self.fleet.sees("index")

    def relayed_row(self):
        """Its relay cannot delete the row, and its task is gone. So only the receipt says that the row was sent."""
        self.in_database(KEEP_ROWS)
        self.write_row("relayed")
        self.fleet.sees("task-row-relayed completed")
        self.client.delete_tasks(name="post", status="completed")

    def unheard(self):
        """What clients leave when there is no worker to see to it."""
        self.client.task("task-scene-4").cancel()  # Its hook waits.
        self.client.put_schedule("put", studio.post, every=AGES, args=["scheduled"], catch_up=3)
        self.in_database("DROP TRIGGER keep")
        self.write_row("waiting")
        self.outbox_as_sql = self.in_database("")

    def write_row(self, letter):
        with studio.engine_in(self.fleet.folder).begin() as connection:
            self.outbox.enqueue(connection, studio.post.options(id=f"task-row-{letter}"), letter)

    def in_database(self, statement):
        """Returns all that the database has afterwards, as SQL."""
        with contextlib.closing(sqlite3.connect(self.fleet.folder / "outbox.db", timeout=60)) as database:
            database.executescript(statement)
            return list(database.iterdump())
