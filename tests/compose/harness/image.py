"""The project's image, built from its Dockerfile for one run of the tests."""

import contextlib
import os
import subprocess
import time
import uuid

from tests.compose.harness.commands import attempt, compose_command, docker
from tests.compose.harness.offline_base import build_offline_base, dockerfile_default
from tests.compose.harness.project import DEPLOY, Project

_PULL_SECONDS = 300
_BUILD_SECONDS = 900
_REMOVAL_SECONDS = 60


@contextlib.contextmanager
def built_image():
    """Yields its tag. A base that was pulled or given stays, with the build cache on top of it."""
    name = f"tensortable-test-{uuid.uuid4().hex[:12]}"
    # Every layer that is built on the offline base inherits this.
    label = f"tensortable.test={name}"
    # Without BASE_IMAGE, the default that users get is what gets tested.
    variables = {"BASE_IMAGE": base} if (base := os.environ.get("BASE_IMAGE")) else {}
    compose_command()  # Says what is missing, before anything slow.
    try:
        if not variables and not _can_have(dockerfile_default("BASE_IMAGE")):
            print("No base image can be pulled, so this run makes its own")
            variables = {"BASE_IMAGE": f"{name}-base"}
            build_offline_base(variables["BASE_IMAGE"], label)
        with Project(name, DEPLOY / "compose.yaml", **variables) as project:
            project.compose("build", "--force-rm", "server", timeout=_BUILD_SECONDS)
        yield name
    finally:
        _remove(name, label)


def _remove(name, label):
    # After an interruption, the engine may not yet have removed the container of a build's step.
    if containers := docker("container", "ls", "--all", "--quiet", f"--filter=label={label}"):
        attempt("docker", "container", "rm", "--force", "--volumes", *containers.split())
    attempt("docker", "image", "rm", "--no-prune", name)
    deadline = time.monotonic() + _REMOVAL_SECONDS
    # Removing an image takes its untagged parents along, far sooner than `prune` would.
    while images := docker("image", "ls", "--quiet", f"--filter=label={label}").split():
        assert time.monotonic() < deadline, f"the images {images} are left behind"
        attempt("docker", "image", "rm", *images)


def _can_have(image):
    if attempt("docker", "image", "inspect", image).returncode == 0:
        return True
    with contextlib.suppress(subprocess.TimeoutExpired):
        return attempt("docker", "pull", image, timeout=_PULL_SECONDS).returncode == 0
    return False
