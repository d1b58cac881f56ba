"""Two autoscalers that add workers to the chaos run's fixed ones, and the platform that they drive."""

from clockout import ShutdownReport

POOL = ("--label", "pool=spare")
_GOAL = ("--min", 0, "--max", 2, "--wait", 0.2, "--down-after", 1, "--boot-timeout", 20)
_SCALE = 'echo "$CLOCKOUT_CHANGE" >> changes'


class Autoscalers:
    def __init__(self, fleet):
        self._fleet = fleet
        self._changes = fleet.folder / "changes"
        self._changes.touch()
        self._obeyed = 0
        self._is_stopped = False
        self.processes = [self._start(), self._start()]

    def _start(self):
        return self._fleet.background("autoscale", *_GOAL, *POOL, "--scale", _SCALE)

    def kill(self, place):
        self.processes[place].kill()
        self.processes[place] = self._start()

    def workers_to_start(self):
        self.revive()
        asked = sum(max(int(line), 0) for line in self._changes.read_text().split("\n")[:-1])
        more, self._obeyed = asked - self._obeyed, asked
        return more

    def revive(self):
        """One that starts while Redis is down exits, and its service manager would start it again."""
        for place, process in enumerate(self.processes):
            if not (process.running or self._is_stopped):
                assert "error: cannot use Redis" in process.log, process.log
                self.processes[place] = self._start()

    def stop(self):
        self._is_stopped = True
        for process in self.processes:
            process.term().exits()

    def requests(self, client):
        """Their shutdowns, each as its count and its report."""
        ids = [run.id for run in client.runs(name="graceful_shutdown") if run.id.startswith("autoscale-")]
        ended = [client.run(id) for id in ids if client.run(id).status() in ("running", "completed")]
        reports = [ShutdownReport.model_validate(run.result(120)) for run in ended]
        return [(report.requested, report) for report in reports]
