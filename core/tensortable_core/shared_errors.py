"""The errors that both ends raise: a lone server does, and in a cluster the client does."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from tensortable_core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    TensorTableError,
    quoted,
)
from tensortable_core.limits import MAX_BATCH_STEPS

REPLACE = "pass replace=True to take it over"
PUBLISH_A_MAP = "publish a private map to take it over"


def name_moved(name: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the name {quoted(name)} now means another resource", Reason.NAME_MOVED
    )


def name_taken(container: str, name: str, occupant: object, remedy: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"the name {quoted(name)} in container {quoted(container)} is taken by a {occupant}; "
        f"{remedy}",
        Reason.NAME_TAKEN,
    )


def already_initialized(present: int, given: int) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"it was already initialized with other contents ({present:,} keys there, {given:,} given)",
        Reason.ALREADY_INITIALIZED,
    )


def no_keys() -> InvalidArgumentError:
    return InvalidArgumentError("it needs one or more keys; got none", Reason.BAD_SHAPE)


def not_initialized() -> FailedPreconditionError:
    return FailedPreconditionError(
        "it is static and has not been initialized yet", Reason.NOT_INITIALIZED
    )


def nothing_to_copy() -> FailedPreconditionError:
    return FailedPreconditionError(
        "it is empty, and a static table needs one or more keys", Reason.BAD_SHAPE
    )


def check_restored_rows(present: int, given: int) -> None:
    if given != present:
        raise InvalidArgumentError(
            f"it has {present:,} rows, and the checkpoint has {given:,}", Reason.BAD_SHAPE
        )


def duplicate_key(key: str, first: int, second: int) -> TensorTableError:
    problem = f"the key {key} is given twice"
    return _at(InvalidArgumentError, problem, Reason.DUPLICATE_KEY, first, second)


def conflicting_values(key: str, first: int, second: int) -> TensorTableError:
    problem = f"the key {key} has two different values"
    return _at(FailedPreconditionError, problem, Reason.CONFLICTING_VALUES, first, second)


def _at(
    kind: type[TensorTableError], problem: str, reason: Reason, first: int, second: int
) -> TensorTableError:
    """Makes an error about two positions of an upload."""
    error = kind(f"{problem}, at positions {first} and {second} (counting from 0)", reason)
    error._positions = (first, second)
    return error


def in_parts(error: TensorTableError, row_counts: Sequence[int]) -> TensorTableError:
    """Restates an error about two positions with the parts of a load that they lie in."""
    ends = list(accumulate(row_counts))
    first, second = (bisect_right(ends, position) for position in error._positions)
    where = f"part {first}" if first == second else f"parts {first} and {second}"
    problem = str(error).rpartition(", at positions ")[0]
    return type(error)(f"{problem}, in {where} (counting from 0)", error.reason)


def load_ended() -> NotFoundError:
    return NotFoundError(
        "the load has ended: it was committed or aborted, its driver was lost, or a server "
        "restarted",
        Reason.CLOSED,
    )


def load_needs_a_pin() -> InvalidArgumentError:
    return InvalidArgumentError("the destination of a load is a new pin", Reason.BAD_ARGUMENT)


def read_between_writes() -> InvalidArgumentError:
    return InvalidArgumentError(
        "a batch cannot read a resource between two of its writes; use two batches",
        Reason.BAD_ARGUMENT,
    )


def check_step_count(count: int) -> None:
    if count > MAX_BATCH_STEPS:
        raise InvalidArgumentError(
            f"a batch has at most {MAX_BATCH_STEPS:,} steps; got {count:,}", Reason.OVER_LIMIT
        )


def not_a_cluster(what: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{what} needs a cluster, and this server was started without --etcd", Reason.NOT_A_CLUSTER
    )


def in_step(number: int | None, error: TensorTableError) -> TensorTableError:
    """Names a batch's step in the error. A single read has no number."""
    return error if number is None else error.about(f"step {number} of the batch")


def fields_added() -> FailedPreconditionError:
    return FailedPreconditionError(
        "the table has changed since it was described; describe it again", Reason.FIELDS_ADDED
    )
