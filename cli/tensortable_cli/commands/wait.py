"""`tensortable wait`."""

import time
from typing import Annotated

import typer

import tensortable as tt
from tensortable_cli.connection import AsJson, RemoteContainer
from tensortable_cli.output import print_outcome, shown
from tensortable_core.errors import Reason, quoted
from tensortable_core.names import checked_name

_PAUSE_SECONDS = 0.1
# Even the last try, or the only one of --timeout 0, needs time for an answer.
_SHORTEST_TRY_SECONDS = 2.0


def wait(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Names that must be ready.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="When to give up. 0 tries once; inf never.")
    ] = 30,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Wait until the server answers and the names are ready.

    A static table is not ready until it has been initialised, nor is a name with a shard down.

    Examples:
      tensortable wait
      tensortable wait vocab words --timeout 120 && python train.py
    """
    if not timeout >= 0:
        raise typer.BadParameter("it must be 0 or more", param_hint="--timeout")
    names = [checked_name(name) for name in names or ()]
    deadline = time.monotonic() + timeout
    with remote.connect() as client:
        while problem := _problem(client, names, deadline):
            if time.monotonic() >= deadline:
                raise problem.about(f"not ready after {timeout:g} s")
            time.sleep(_PAUSE_SECONDS)
    line = f"Ready: {', '.join(map(shown, names)) or remote.address}"
    print_outcome(line, {"ready": names}, json=json)


def _problem(client: tt.Client, names: list[str], deadline: float) -> tt.TensorTableError | None:
    """Why the names are not ready yet, or None. It raises if waiting cannot help."""
    try:
        seconds = max(deadline - time.monotonic(), _SHORTEST_TRY_SECONDS)
        resources = client.list_resources(timeout=seconds)
    except (tt.UnavailableError, tt.DeadlineExceededError) as error:
        if error.reason == Reason.TLS_FAILED:
            raise
        return error
    except tt.TensorTableError as error:
        # A probe needs no token to learn that the server answers.
        if names or error.reason not in (Reason.NO_TOKEN, Reason.NOT_GRANTED):
            raise
        return None
    for resource in resources:
        if resource.damage and resource.name in names:
            # No wait will mend it.
            raise tt.DataLossError(resource.damage, Reason.DAMAGED).about(quoted(resource.name))
    initialized = {resource.name: resource.initialized for resource in resources}
    if absent := [quoted(name) for name in names if name not in initialized]:
        return tt.NotFoundError(f"nothing is named {', '.join(absent)}", Reason.RESOURCE_NOT_FOUND)
    if empty := [quoted(name) for name in names if not initialized[name]]:
        return tt.FailedPreconditionError(
            f"nothing has initialised {', '.join(empty)}", Reason.NOT_INITIALIZED
        )
    for resource in resources:
        if resource.unreached_shards and resource.name in names:
            message = f"no node answers for shard {resource.unreached_shards[0]}"
            return tt.UnavailableError(message, Reason.UNREACHABLE).about(quoted(resource.name))
    return None
