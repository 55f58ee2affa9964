"""What an adapter for a framework, such as torch or TensorFlow, needs beyond the handles."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from tensortable._arguments import checked_choice, checked_flag
from tensortable._arrays.flat_outputs import Ragged, flat_columns
from tensortable._arrays.inputs import to_integers, to_keys
from tensortable._batch import Batch, frozen
from tensortable._handles.handle import Handle
from tensortable._handles.rows import save_together
from tensortable._mirrors.mirror import Mirror
from tensortable._operations.target import Target
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.batches_pb2 import Rank
from tensortable_core.spec import Spec
from tensortable_core.wire.specs import spec_from_message

__all__ = [
    "LastSeen",
    "Mirror",
    "Ragged",
    "batch_for",
    "check_type",
    "checked_choice",
    "checked_flag",
    "finish_before_close",
    "flat_columns",
    "frozen",
    "is_strict",
    "last_seen",
    "needing_extra",
    "run_as_rank",
    "save_together",
    "spec_of",
    "to_integers",
    "to_keys",
]


@contextlib.contextmanager
def needing_extra(library: str, extra: str | None = None) -> Iterator[None]:
    """Names the extra to install, if the import of this library fails inside the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        extra = extra or library
        message = f"tensortable.{extra} needs {library}: pip install 'tensortable[{extra}]'"
        raise ModuleNotFoundError(message, name=library) from None


def check_type(given: object, what: str, *types: type) -> None:
    if not isinstance(given, types):
        raise bad_argument(what, f"one of {', '.join(kind.__name__ for kind in types)}", given)


def spec_of(resource: Handle | Mirror) -> Spec:
    """Its specification as it was last seen. This makes no call.

    A mirror's is static, as nothing is written through one.
    """
    if isinstance(resource, Mirror):
        spec = spec_from_message(resource._source.description.spec)
        return spec.as_static() if spec.mutable else spec
    return resource._target.resolved.spec


def is_strict(resource: Handle | Mirror) -> bool:
    """Whether its client was made with `casting="no"`."""
    return resource._session.settings.strict


@dataclass(frozen=True)
class LastSeen:
    """What a handle last knew of its resource."""

    address: str
    # Equal for handles whose calls can share a batch.
    client: Hashable
    uid: str
    is_pinned: bool
    _target: Target

    @property
    def label(self) -> str:
        """What errors call it."""
        return self._target.label


def last_seen(handle: Handle) -> LastSeen:
    """This makes no call, so an unpinned handle's name may mean another uid by now."""
    target, settings = handle._target, handle._session.settings
    return LastSeen(settings.address, settings, target.resolved.uid, target.is_pinned, target)


def batch_for(handle: Handle) -> Batch:
    """An empty batch of the handle's client."""
    return Batch(handle._session)


def finish_before_close(handle: Handle, call: Future[Any]) -> None:
    """Has the `close` of the handle's client wait for this call, and not cut it short."""
    handle._session.unfinished.add(call)
    call.add_done_callback(handle._session.unfinished.discard)


def run_as_rank(
    batch: Batch, *, group: bytes, step: int, rank: int, ranks: int
) -> Future[list[Any]]:
    """Submits one rank's batch. Each of its steps applies once, with all the ranks' gradients.

    Every rank must write the same resources in the same order, under the same random `group` and
    the same `step`, which rises with each use. In a cluster, a rank's own client refuses gradients
    that are not finite, and the others then wait for their timeout, so check for those first.
    """
    place = Rank(group=group, sequence=step, number=rank, count=ranks)
    return batch._submit(batch._session.begin(None), place)
