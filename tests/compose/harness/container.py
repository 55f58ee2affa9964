"""One container: what it shows, and the faults that it can be given."""

import contextlib
import json
import time

from tests.compose.harness.commands import attempt, docker

_PATIENCE = 60
# Each look starts a process, so polling faster would only slow what is waited for.
_POLL_SECONDS = 0.2


class Container:
    def __init__(self, identity):
        self.id = identity

    def inspect(self):
        return json.loads(docker("container", "inspect", self.id))[0]

    @property
    def state(self):
        return self.inspect()["State"]

    def address(self, port=7433):
        """Where this machine reaches a published port. A restart can change it."""
        (binding,) = self.inspect()["NetworkSettings"]["Ports"][f"{port}/tcp"]
        return f"{binding['HostIp']}:{binding['HostPort']}"

    def logs(self):
        done = attempt("docker", "logs", self.id)
        return done.stderr + done.stdout

    def execute(self, *command):
        """Runs a command inside, and returns the finished process."""
        return attempt("docker", "exec", self.id, *command)

    def start(self):
        docker("start", self.id)

    def kill(self, signal="KILL"):
        docker("kill", "--signal", signal, self.id)

    def wait(self):
        """Its exit status, once it has one."""
        return int(docker("wait", self.id, timeout=_PATIENCE))

    def output(self):
        """Its logs, once it has ended. It must succeed."""
        assert self.wait() == 0, self.logs()
        return self.logs()

    def wait_for_log(self, text):
        self._wait_until(lambda: text in self.logs(), repr(text))

    def wait_until_healthy(self):
        self._wait_until(lambda: self.state["Health"]["Status"] == "healthy", "health")

    @contextlib.contextmanager
    def paused(self):
        """Frozen with its connections open, like a machine that has stalled."""
        docker("pause", self.id)
        try:
            yield
        finally:
            docker("unpause", self.id)

    @contextlib.contextmanager
    def disconnected(self):
        """Off all its networks. It comes back under the same names."""
        networks = self.inspect()["NetworkSettings"]["Networks"]
        for network in networks:
            docker("network", "disconnect", network, self.id)
        try:
            yield
        finally:
            for network, settings in networks.items():
                aliases = [f"--alias={alias}" for alias in settings["Aliases"] or ()]
                docker("network", "connect", *aliases, network, self.id)

    def _wait_until(self, condition, what):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            state = self.state
            is_hopeful = state["Running"] and time.monotonic() < deadline
            assert is_hopeful or condition(), f"waited in vain for {what}: {state}\n{self.logs()}"
            time.sleep(_POLL_SECONDS)
