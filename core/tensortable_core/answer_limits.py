"""The limits on reads, which a server applies to its own and a node to those that it forwards."""

from tensortable_core import limits
from tensortable_core.arrays import Array
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.limits import ATOMIC_BYTES, format_bytes
from tensortable_core.spec import Spec


def check_pool_size(spec: Spec, keys: Array) -> None:
    """Limits the work of a pool, which the sizes of its request and its answer do not bound."""
    if keys.size * spec.row_bytes > limits.MAX_POOLED_BYTES:
        problem = f"one call pools at most {format_bytes(limits.MAX_POOLED_BYTES)} of rows"
    elif not keys.size and keys.ndim and len(keys) > limits.MAX_EMPTY_BAGS:
        problem = f"one call without keys pools at most {limits.MAX_EMPTY_BAGS:,} bags"
    else:
        return
    raise ResourceExhaustedError(f"{problem}; use smaller batches", Reason.OVER_LIMIT)


def check_answer_size(nbytes: int) -> None:
    if nbytes > limits.MAX_ANSWER_BYTES:
        raise ResourceExhaustedError(
            f"the answer is over the limit of {format_bytes(limits.MAX_ANSWER_BYTES)}",
            Reason.ANSWER_TOO_LARGE,
        )


def needs_a_stream(streaming_method: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"the answer is over the {format_bytes(ATOMIC_BYTES)} of one message; "
        f"use {streaming_method}",
        Reason.ANSWER_TOO_LARGE,
    )
