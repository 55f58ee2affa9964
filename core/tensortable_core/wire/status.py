"""How an error travels in a gRPC status."""

from tensortable_core.errors import TensorTableError

REASON_METADATA_KEY = "tensortable-reason"
# gRPC turns a status of over 8 KB into RESOURCE_EXHAUSTED, and escaping can triple it.
_MAX_MESSAGE_BYTES = 1500


def capped_message(error: TensorTableError) -> str:
    encoded = str(error).encode(errors="backslashreplace")
    if len(encoded) <= _MAX_MESSAGE_BYTES:
        return encoded.decode()
    # Messages say what was expected first and what came last, so the middle is what goes.
    half = _MAX_MESSAGE_BYTES // 2
    return (encoded[:half] + b" ... " + encoded[-half:]).decode(errors="ignore")
