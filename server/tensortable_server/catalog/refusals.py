"""The checks and errors that a lone server's catalog and a cluster's have in common."""

from collections.abc import Callable, Mapping

from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    Reason,
    ResourceExhaustedError,
    quoted,
)
from tensortable_core.names import checked_name, label
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shared_errors import name_taken
from tensortable_core.spec import Kind, Spec

_PUBLISH_ANYWAY = "if that is meant, give replace=True or --replace"


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ResourceExhaustedError(f"a server holds at most {limit:,} {what}", Reason.OVER_LIMIT)


def no_such_name(container: str, name: str, nearest: str | None = None) -> NotFoundError:
    guess = f"; did you mean {quoted(nearest, 200)}?" if nearest else ""
    return NotFoundError(
        f"there is no resource {quoted(name)} in container {quoted(container)}{guess}",
        Reason.RESOURCE_NOT_FOUND,
    )


def no_such_uid(container: str, uid: str) -> NotFoundError:
    return NotFoundError(
        f"no resource in container {quoted(container)} has the uid {quoted(uid)}",
        Reason.RESOURCE_NOT_FOUND,
    )


def name_has_a_successor(container: str, name: str) -> NotFoundError:
    return NotFoundError(
        f"the name {quoted(name)} in container {quoted(container)} now means another resource",
        Reason.RESOURCE_NOT_FOUND,
    )


def pin_is_elsewhere(container: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"the pin is not of a resource in container {quoted(container)}", Reason.NOT_GRANTED
    )


def pin_closed() -> NotFoundError:
    return NotFoundError("its pin was closed", Reason.CLOSED)


def pin_in_use() -> InvalidArgumentError:
    return InvalidArgumentError("a pin's number is already in use", Reason.BAD_ARGUMENT)


def lease_ended() -> NotFoundError:
    return NotFoundError("the lease has ended", Reason.UNKNOWN_LEASE)


def lease_lost(seconds: float) -> NotFoundError:
    return NotFoundError(
        f"its pin's lease was lost, after {seconds:g} s with no word from its client",
        Reason.LEASE_LOST,
    )


def check_one_pin_each(resources: int, pins: int) -> None:
    if resources != pins:
        raise InvalidArgumentError(
            f"expected one pin for each of {resources} resources; got {pins}", Reason.BAD_ARGUMENT
        )


def check_publishable(
    container: str, name: str, ref: Ref, kind: Kind, home: str, *, is_initialized: bool
) -> None:
    """Raises unless `name` in `container` may name the resource of `ref`, which is in `home`."""
    subject = f"cannot publish {label(kind, home, ref.name)}"
    if home != container:
        raise InvalidArgumentError(
            f"{subject} in container {quoted(container)}: a resource stays in its own",
            Reason.WRONG_CONTAINER,
        )
    if name == ref.name and not ref.HasField("pin"):
        raise InvalidArgumentError(
            f"{subject} under its own name: an unpinned handle means whatever has the name "
            "now, so this would change nothing; to roll back, keep a pin or another name",
            Reason.BAD_ARGUMENT,
        )
    if not is_initialized:
        raise FailedPreconditionError(
            f"{subject}: it has not been initialized yet", Reason.NOT_INITIALIZED
        )


def check_keeps_data(container: str, name: str, old: Spec, new: Spec) -> None:
    """Refuses to delete mutable data by taking its last name, as swapped arguments would."""
    if old.mutable and (not new.mutable or new.kind is not old.kind):
        remedy = f"publishing a {new} over it would delete it; {_PUBLISH_ANYWAY}"
        raise name_taken(container, name, old, remedy)


def check_expectations(
    container: str, expect: Mapping[str, str], uid_of: Callable[[str], str]
) -> None:
    """Raises unless each name has its expected uid. An empty uid means that it is absent."""
    for name, expected in expect.items():
        if (found := uid_of(checked_name(name))) != expected:
            raise FailedPreconditionError(
                f"expected the name {quoted(name)} in container {quoted(container)} to "
                f"{_meaning(expected)}; found it to {_meaning(found)}",
                Reason.NAME_MOVED,
            )


def _meaning(uid: str) -> str:
    return f"mean the uid {quoted(uid)}" if uid else "be absent"
