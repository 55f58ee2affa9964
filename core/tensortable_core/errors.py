"""The errors, one for each gRPC status that a call can end with.

TensorTableError
├── InvalidArgumentError (a ValueError)
├── NotFoundError (a LookupError)
├── AlreadyExistsError
├── FailedPreconditionError
├── ResourceExhaustedError
├── UnavailableError
├── DeadlineExceededError
├── UnauthenticatedError
├── PermissionDeniedError
└── DataLossError
"""

from __future__ import annotations

from enum import StrEnum, auto
from typing import Self

from grpc import StatusCode

from tensortable_core.tokens import without_tokens


class Reason(StrEnum):
    """Why a call failed. Programs branch on these tokens, so none is ever renamed."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    @classmethod
    def _missing_(cls, value: object) -> Reason | None:
        """A later server's reason is a Reason too, though not one of those below."""
        if not isinstance(value, str):
            return None
        later = str.__new__(cls, value)
        later._name_ = later._value_ = value
        return later

    def __reduce_ex__(self, protocol: object) -> tuple[type[Reason], tuple[str]]:
        return Reason, (self._value_,)

    BAD_ARGUMENT = auto()
    BAD_DTYPE = auto()
    BAD_FILE = auto()
    BAD_MESSAGE = auto()
    BAD_NAME = auto()
    BAD_SHAPE = auto()
    BAD_VALUE = auto()
    DUPLICATE_KEY = auto()
    ID_OUT_OF_RANGE = auto()
    SPEC_MISMATCH = auto()
    WRONG_KIND = auto()
    WRONG_CONTAINER = auto()
    WRONG_SHARD = auto()

    KEY_NOT_FOUND = auto()
    NODE_NOT_FOUND = auto()
    RESOURCE_NOT_FOUND = auto()
    CLOSED = auto()
    LEASE_LOST = auto()
    SERVER_RESTARTED = auto()
    UNKNOWN_LEASE = auto()

    NAME_TAKEN = auto()

    ALREADY_INITIALIZED = auto()
    CLIENT_CLOSED = auto()
    CONFLICTING_VALUES = auto()
    INSECURE = auto()
    MUTABLE = auto()
    FIELDS_ADDED = auto()
    INSTANT_ENDED = auto()
    NAME_MOVED = auto()
    NO_DIRECT_TRANSPORT = auto()
    NO_OPTIMIZER = auto()
    NOT_INITIALIZED = auto()
    NULL_VALUE = auto()
    PACKED_FIELD = auto()
    STATIC = auto()
    SUPERSEDED = auto()

    IN_CLUSTER = auto()
    LAYOUT_CHANGED = auto()
    NO_LOSS = auto()
    NOT_A_CLUSTER = auto()
    SHARDED = auto()
    TOO_FEW_NODES = auto()
    WRONG_CLUSTER = auto()

    BAD_DIRECTORY = auto()
    DIRECTORY_IN_USE = auto()
    NEWER_FORMAT = auto()

    ANSWER_TOO_LARGE = auto()
    DISK_FULL = auto()
    MEMORY_LIMIT = auto()
    OUT_OF_FILES = auto()
    OUT_OF_MEMORY = auto()
    OVER_LIMIT = auto()

    CANNOT_LISTEN = auto()
    CATALOG_DOWN = auto()
    CATCHING_UP = auto()
    NOT_PRIMARY = auto()
    REPLICATING = auto()
    TOO_FEW_REPLICAS = auto()
    WAITING_FOR_RANKS = auto()
    OUTCOME_UNKNOWN = auto()
    OVERLOADED = auto()
    STALE = auto()
    STARTING = auto()
    STORAGE_FAILED = auto()
    TLS_FAILED = auto()
    UNREACHABLE = auto()
    TIMED_OUT = auto()

    BAD_TOKEN = auto()
    NO_TOKEN = auto()
    NOT_GRANTED = auto()

    DAMAGED = auto()
    PARTIAL_WRITE = auto()
    INTERNAL = auto()
    UNKNOWN = auto()


class TensorTableError(Exception):
    """A failed call. `code` is its gRPC status, and `reason` a stable token that says why."""

    code: StatusCode = StatusCode.INTERNAL
    # The rows of an upload, or the Refs of a call, that it is about.
    _positions: tuple[int, ...] = ()

    def __init__(self, message: str, reason: str = Reason.UNKNOWN) -> None:
        super().__init__(without_tokens(message))
        self.reason = Reason(reason)

    def about(self, subject: str) -> Self:
        """Puts the subject in front of the message."""
        self.args = (f"{without_tokens(subject)}: {self}",)
        return self


class InvalidArgumentError(TensorTableError, ValueError):
    """An argument is wrong in itself, or wrong for this resource."""

    code = StatusCode.INVALID_ARGUMENT


class NotFoundError(TensorTableError, LookupError):
    """There is no such resource, pin or key."""

    code = StatusCode.NOT_FOUND


class AlreadyExistsError(TensorTableError):
    """The name is taken."""

    code = StatusCode.ALREADY_EXISTS


class FailedPreconditionError(TensorTableError):
    """The resource is not in a state that allows the call."""

    code = StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(TensorTableError):
    """The call is past a limit."""

    code = StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(TensorTableError):
    """The server could not be reached. A write may or may not have happened."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(TensorTableError):
    """The server did not answer in time. A write may or may not have happened."""

    code = StatusCode.DEADLINE_EXCEEDED


class UnauthenticatedError(TensorTableError):
    """The caller's credentials are missing or wrong."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDeniedError(TensorTableError):
    """The caller may not do this."""

    code = StatusCode.PERMISSION_DENIED


class DataLossError(TensorTableError):
    """Stored data is damaged."""

    code = StatusCode.DATA_LOSS


_CLASS_OF_CODE = {cls.code: cls for cls in TensorTableError.__subclasses__()}


def error_from_status(code: StatusCode, message: str, reason: str) -> TensorTableError:
    """Rebuilds the error that a server sent."""
    error = _CLASS_OF_CODE.get(code, TensorTableError)(message, reason)
    error.code = code
    return error


def quoted(value: object, limit: int = 80) -> str:
    """Formats a user's value for a message: short, and with its control characters escaped."""
    if isinstance(value, str | bytes) and len(value) > limit:
        return f"{value[:limit]!r}..."
    text = repr(value)
    return text if len(text) <= 4 * limit else f"{text[:limit]}..."
