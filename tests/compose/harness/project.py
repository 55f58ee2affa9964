"""A Compose project with a name of its own, which removes all that it made."""

import inspect
import os
import textwrap
import uuid

from tests.compose.harness.commands import ROOT, attempt, compose_command, docker, run
from tests.compose.harness.container import Container
from tests.support.cluster import free_port

DEPLOY = ROOT / "deploy"


class Project:
    """`variables` fill in the files, which take their image from TENSORTABLE_IMAGE."""

    def __init__(self, image, *files, **variables):
        self.name = f"tensortable-test-{uuid.uuid4().hex[:12]}"
        self._label = f"label=com.docker.compose.project={self.name}"
        self.use_files(*files)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TENSORTABLE_", "COMPOSE_", "BASE_IMAGE"))
        }
        own = {"TENSORTABLE_IMAGE": image, "TENSORTABLE_DIRECT_PORT": str(free_port())}
        self._environment = inherited | own | variables

    def use_files(self, *files):
        self._command = [*compose_command(), "--project-name", self.name]
        # A developer's own .env must not reach the tests.
        self._command += ["--env-file", ROOT / "tests" / "compose" / "any-port.env"]
        for file in files:
            self._command += ["--file", file]

    def compose(self, *arguments, **options):
        return run(*self._command, *arguments, env=self._environment, **options)

    def up(self, *services):
        self.compose("up", "--detach", "--no-build", *services)

    def __getitem__(self, service):
        """The service's container, running or not."""
        labels = [f"service={service}", "oneoff=False"]
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        (identity,) = self._listed("container", "--all", *filters)
        return Container(identity)

    def start(self, service, *command, **variables):
        """Another container of a service, with its network, mounts and variables, and these."""
        name = f"{self.name}-{service}-{uuid.uuid4().hex[:8]}"
        options = ["--detach", "--no-deps", "-T", "--name", name]
        for variable, value in variables.items():
            options += ["-e", f"{variable}={value}"]
        self.compose("run", *options, service, *command)
        return Container(name)

    def start_function(self, service, function, **variables):
        """Calls a function there. Only its source travels, so it must do its own imports."""
        source = f"{textwrap.dedent(inspect.getsource(function))}\n{function.__name__}()"
        return self.start(service, "python", "-u", "-c", source, **variables)

    def remove(self):
        """By label, which finds what `down` would leave and needs no valid Compose file."""
        for kind, listing, removal in [
            ("container", ["--all"], ["--force", "--volumes"]),
            ("network", [], []),
            ("volume", [], []),
        ]:
            if found := self._listed(kind, *listing):
                # Whatever fails here, the rest is still to be removed.
                attempt("docker", kind, "rm", *removal, *found)
        left = self._listed("container", "--all") + self._listed("network") + self._listed("volume")
        assert not left, f"{self.name} left {left} behind"

    def logs(self):
        """The end of every container's log."""
        containers = map(Container, self._listed("container", "--all"))
        return "\n".join(f"{each.inspect()['Name']}:\n{each.logs()[-4000:]}" for each in containers)

    def _listed(self, kind, *options):
        return docker(kind, "ls", "--quiet", "--filter", self._label, *options).split()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        try:
            if isinstance(error, Exception):
                error.add_note(self.logs())
        finally:
            self.remove()
