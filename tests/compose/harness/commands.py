"""Runs Docker, Compose and the other programs that the harness drives."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]


class CommandError(Exception):
    pass


def attempt(*command, timeout=90, **options):
    """The finished process, whatever its exit status."""
    options.setdefault("stdin", subprocess.DEVNULL)
    command = [str(word) for word in command]
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except BaseException:
            # Its children too, or a build that Compose began would go on after the cleaning up.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def run(*command, **options):
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    if done.returncode:
        raise CommandError(
            f"{shlex.join(done.args)} exited with {done.returncode}\n{done.stdout}{done.stderr}"
        )
    return done.stdout.strip()


def docker(*arguments, **options):
    return run("docker", *arguments, **options)


@functools.cache
def compose_command():
    """The COMPOSE variable, or else Docker's plugin, or else the older stand-alone program."""
    if not shutil.which("docker") or attempt("docker", "info").returncode:
        raise CommandError("These tests need a running Docker engine: `docker info` must work")
    if chosen := os.environ.get("COMPOSE"):
        return shlex.split(chosen)
    if attempt("docker", "compose", "version").returncode == 0:
        return ["docker", "compose"]
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    raise CommandError("These tests need `docker compose`, or `docker-compose` 1.29 or later")
