"""The rules for names and containers."""

import re

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MAX_NAME_BYTES

DEFAULT_CONTAINER = "default"
_CONTAINER = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


def checked_container(container: object) -> str:
    """Checks a container's name, and turns the empty one into "default"."""
    if not isinstance(container, str):
        problem = "must be a str"
    elif not container:
        return DEFAULT_CONTAINER
    elif len(container) > MAX_NAME_BYTES:
        problem = f"must be at most {MAX_NAME_BYTES:,} bytes"
    elif not _CONTAINER.fullmatch(container):
        problem = f"must match {_CONTAINER.pattern}"
    else:
        return container
    raise InvalidArgumentError(f"a container {problem}; got {quoted(container)}", Reason.BAD_NAME)


def checked_container_to_reset(container: object) -> str:
    """Checks a container's name, but refuses the empty one, which an unset variable gives."""
    if container == "":
        raise InvalidArgumentError(
            f"the container to reset is empty; to reset {quoted(DEFAULT_CONTAINER)}, name it",
            Reason.BAD_NAME,
        )
    return checked_container(container)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        problem = "must be a str"
    elif not 1 <= len(name.encode(errors="replace")) <= MAX_NAME_BYTES:
        problem = f"must be 1 to {MAX_NAME_BYTES:,} bytes"
    elif not is_encodable(name):
        problem = "must be valid Unicode"
    elif name.startswith("_"):
        problem = "must not start with '_'"
    else:
        return name
    raise InvalidArgumentError(f"a name {problem}; got {quoted(name)}", Reason.BAD_NAME)


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def label(kind: object, container: str, name: str | None) -> str:
    """How a message refers to a resource."""
    subject = f"{kind} {quoted(name)}" if name else f"unnamed {kind}"
    return f"{subject} in container {quoted(container)}"
