"""The tests' end of the workload that runs in a container."""

import json
import subprocess
import time

_PATIENCE = 60
_POLL_SECONDS = 0.2
_STEPS_OF_PROGRESS = 3


class WorkloadError(Exception):
    def __init__(self, traceback, reason):
        super().__init__(traceback)
        self.reason = reason


class Workload:
    """Its jobs are "reader", a writer such as "shard 0" for each shard, and two that write to all:
    "hasty", which soon gives up as those do, and "patient", which outwaits every fault.
    """

    def __init__(self, container):
        command = ["docker", "exec", "--interactive", container.id, "python", "/workload"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, "the workload ended; its error is on stderr"
        if "error" in (answer := json.loads(line)):
            raise WorkloadError(answer["error"], answer["reason"])
        return answer["value"]

    def tallies(self):
        """Fails if any job has ever had a wrong answer, or an error that no fault excuses."""
        tallies = self.ask("tallies")
        for job, tally in tallies.items():
            assert not tally["fault"], f"{job}: {tally['fault']}"
        assert tallies["reader"]["failures"] == []
        assert tallies["patient"]["failures"] == []
        return tallies

    def wait_for_progress(self, *jobs):
        """Of all of them, unless some are named."""
        before = self.tallies()
        goals = {job: before[job]["done"] + _STEPS_OF_PROGRESS for job in jobs or before}
        _wait(self.tallies, lambda now: all(now[job]["done"] >= goals[job] for job in goals))

    def next_failure(self, job):
        count = len(self.tallies()[job]["failures"])
        return _wait(self.tallies, lambda now: now[job]["failures"][count:])[-1]

    def wait_for_status(self, condition):
        _wait(lambda: self.ask("status"), condition)

    def close(self):
        with self._process:
            self._process.kill()


def _wait(look, condition):
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition(seen := look())):
        assert time.monotonic() < deadline, f"waited in vain, and last saw {seen}"
        time.sleep(_POLL_SECONDS)
    return value
