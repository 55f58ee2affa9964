"""The limits on how many things a server holds."""

from tensortable_core.errors import Reason, ResourceExhaustedError


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ResourceExhaustedError(f"a server holds at most {limit:,} {what}", Reason.OVER_LIMIT)
