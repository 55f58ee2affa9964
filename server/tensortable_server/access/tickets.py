"""Tickets, by which a direct connection takes over the caller of a gRPC stream."""

import contextlib
import secrets
from collections.abc import Iterator
from time import monotonic

from tensortable_core.proto.tunnel_pb2 import DirectOffer
from tensortable_server.access.callers import Caller

SECRET_BYTES = 16
_TICKET_SECONDS = 30.0


class Tickets:
    """The offers of a direct connection that have been made, and not yet taken up."""

    def __init__(self) -> None:
        # The listener sets these. Nothing is offered without an address.
        self.address: str | None = None
        self.has_tls = False
        self._offers: dict[bytes, tuple[DirectOffer, Caller, float]] = {}

    @contextlib.contextmanager
    def offering(self, caller: Caller) -> Iterator[DirectOffer]:
        """Makes an offer, and withdraws it at the end of the block."""
        ticket, ours, theirs = (secrets.token_bytes(SECRET_BYTES) for _ in range(3))
        offer = DirectOffer(
            address=self.address,
            tls=self.has_tls,
            ticket=ticket,
            server_proof=ours,
            client_proof=theirs,
        )
        self._offers[ticket] = offer, caller, monotonic() + _TICKET_SECONDS
        try:
            yield offer
        finally:
            self._offers.pop(ticket, None)

    def redeem(self, ticket: bytes) -> tuple[DirectOffer, Caller] | None:
        """Returns a ticket's offer and caller, once, unless it is unknown or too old."""
        found = self._offers.pop(ticket, None)
        return found[:2] if found and monotonic() < found[2] else None
