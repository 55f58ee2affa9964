"""What the torch and TensorFlow adapters share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensortable._handles.handle import Handle
from tensortable._mirrors.mirror import Mirror
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Spec
from tensortable_core.wire.specs import spec_from_message


@contextlib.contextmanager
def needing_extra(library: str) -> Iterator[None]:
    """Around the import of a library whose extra has the same name."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        message = f"tensortable.{library} needs {library}: pip install 'tensortable[{library}]'"
        raise ModuleNotFoundError(message, name=library) from None


def check_type(given: object, what: str, *types: type) -> None:
    if not isinstance(given, types):
        raise bad_argument(what, f"one of {', '.join(kind.__name__ for kind in types)}", given)


def spec_of(resource: Handle | Mirror) -> Spec:
    """As it was last seen. This makes no call."""
    if isinstance(resource, Mirror):
        return spec_from_message(resource._state[0].spec)
    return resource._target.resolved.spec
