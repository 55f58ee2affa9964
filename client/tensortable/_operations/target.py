"""What a handle points at, and how an operation finds it when names move and servers restart."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from tensortable._errors import about
from tensortable._session import Context
from tensortable._transport.pins import OwnedPin
from tensortable_core.errors import NotFoundError, Reason, TensorTableError
from tensortable_core.names import label
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.leases_pb2 import AddPinsRequest
from tensortable_core.proto.resource_pb2 import Description, Pin, Ref
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_from_message

P = ParamSpec("P")
T = TypeVar("T")

# After these, a handle describes its resource again.
OUTDATED = (Reason.NAME_MOVED, Reason.FIELDS_ADDED)
PIN_ENDINGS = (Reason.CLOSED, Reason.LEASE_LOST, Reason.SERVER_RESTARTED)


@dataclass
class Resolved:
    """The resource that a handle last saw, and the Refs that lead to it."""

    spec: Spec
    uid: str
    size: int
    # Leads to whatever the name means now.
    ref: Ref
    # The same, but only while that has this specification. So a publish costs reads no retry.
    read_ref: Ref
    # Leads to this very resource, so that a retry never writes to two.
    write_ref: Ref
    # 0 on a lone server.
    shards: int
    # The reads that have been prepared for `read_ref`. See reads.prepared.
    reads: dict[object, Any] = field(default_factory=dict)

    @staticmethod
    def of(description: Description, pin: Pin | None) -> Resolved:
        """The resource as described, reached by its name or by this pin."""
        container, name = description.container, description.name
        return Resolved(
            spec_from_message(description.spec),
            description.uid,
            description.size,
            Ref(container=container, name=name, pin=pin),
            Ref(container=container, name=name, pin=pin, spec_id=description.spec_id),
            Ref(container=container, name=name, pin=pin, uid=description.uid),
            description.shards,
        )

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "reads": {}}

    def check_kind(self, kind: Kind) -> None:
        with about(label("resource", self.ref.container, self.ref.name)):
            self.spec.check_kind(kind)


class Target:
    """A name or a pin, with what it was last seen to mean."""

    def __init__(self, resolved: Resolved) -> None:
        self.kind = resolved.spec.kind
        self.resolved = resolved
        self.container = resolved.ref.container
        self.name = resolved.ref.name or None
        self.is_pinned = resolved.ref.HasField("pin")
        self.is_closed = False
        # None if it has no pin, or has only borrowed one.
        self._owned: OwnedPin | None = None

    @staticmethod
    def of(context: Context, description: Description, owned: OwnedPin | None = None) -> Target:
        """The target of a name or, with `owned`, of a pin that this process is to keep alive."""
        target = Target(Resolved.of(description, owned.pin if owned else None))
        if owned:
            with context.connection.lock:
                target._owned = owned
                context.connection.pinned.add(target)
        return target

    def __getstate__(self) -> dict[str, object]:
        """A copy only borrows the pin."""
        return {**self.__dict__, "_owned": None}

    def lend(self) -> Target:
        """A target for a call that has yet to start, which keeps the pin until it is dropped."""
        if not self.is_pinned:
            return self
        loan = copy.copy(self)
        if owned := self._owned:
            loan._owned = owned
            owned.loans.add(loan)
        return loan

    @property
    def label(self) -> str:
        return label(self.kind, self.container, self.name)

    def check_open(self) -> None:
        if self.is_closed:
            raise NotFoundError(f"{self.label}: this handle was closed", Reason.CLOSED)

    def attempt(
        self,
        context: Context,
        operation: Callable[Concatenate[Context, Resolved, P], T],
        /,
        *arguments: P.args,
        **named: P.kwargs,
    ) -> T:
        """Runs an operation on the resource, and again if the name has moved or the pin ended."""
        is_fresh = False
        while True:
            self.check_open()
            resolved, calls = self.resolved, context.calls
            try:
                return operation(context, resolved, *arguments, **named)
            except TensorTableError as error:
                if context.calls == calls:
                    # The client refused the arguments, which may suit what the name means now.
                    if is_fresh or not self.has_moved_from(context, resolved):
                        raise error.about(self.label) from None
                    is_fresh = True
                elif error.reason in OUTDATED:
                    self.describe(context)
                elif error.reason in PIN_ENDINGS:
                    self._pin_again(context, resolved, error)
                else:
                    raise

    def has_moved_from(self, context: Context, resolved: Resolved) -> bool:
        """Asks the server whether the name means another resource by now, or it has more fields."""
        if not self.is_pinned or (resolved.spec.is_record and resolved.spec.mutable):
            self.describe(context)
        return (self.resolved.uid, self.resolved.spec) != (resolved.uid, resolved.spec)

    def describe(self, context: Context, *, with_counts: bool = False) -> Description:
        """The resource's description, which the target also remembers."""
        description = self.attempt(context, _describe, with_counts)
        if not self.is_pinned:
            old, new = self.resolved, Resolved.of(description, None)
            new.check_kind(self.kind)
            self.resolved = replace(new, reads=old.reads) if new.read_ref == old.read_ref else new
        elif description.spec_id != self.resolved.read_ref.spec_id:
            with context.connection.lock:
                self.resolved = Resolved.of(description, self.resolved.ref.pin)
        return description

    def _is_owned_in(self, context: Context) -> bool:
        return self._owned is not None and self._owned.owner is context.connection.pins

    def _pin_again(self, context: Context, failed: Resolved, error: TensorTableError) -> None:
        """Replaces a pin that has ended, or raises if the resource is gone."""
        self.check_open()
        if self.resolved is not failed:
            return
        # A borrowed pin ends with its owner's, unless a restart took both.
        is_mine = error.reason == Reason.LEASE_LOST and self._is_owned_in(context)
        if not (is_mine or error.reason == Reason.SERVER_RESTARTED):
            raise NotFoundError(f"{self.label}: {error}", error.reason) from None
        ref = Ref(container=self.container, uid=failed.uid)
        try:
            (description,), (owned,) = add_pins(context, [ref])
        except NotFoundError:
            message = f"{self.label}: {error}, and nothing else kept the resource"
            raise NotFoundError(message, error.reason) from None
        description.name = self.name or ""
        with context.connection.lock:
            if self.resolved is failed and not self.is_closed:
                self.resolved, self._owned = Resolved.of(description, owned.pin), owned
                context.connection.pinned.add(self)

    def needs_new_pin(self, context: Context) -> bool:
        """Whether its pin belongs to a lease that has been lost."""
        lease = context.connection.pins.lease
        return not self.is_closed and (lease is None or self.resolved.ref.pin.lease != lease.id)

    def close(self, context: Context) -> None:
        with context.connection.lock:
            owned = self._owned if self._is_owned_in(context) else None
            self.is_closed, self._owned = self.is_pinned, None
            context.connection.pinned.discard(self)
        # One that is on loan ends when the last loan is dropped.
        if owned and not owned.loans:
            context.connection.pins.end(owned)


def _describe(context: Context, resolved: Resolved, with_counts: bool) -> Description:
    request = DescribeRequest(resource=resolved.ref, without_counts=not with_counts)
    return context.ask(methods.DESCRIBE, request).head


def add_pins(context: Context, refs: list[Ref]) -> tuple[list[Description], list[OwnedPin]]:
    """Pins the resources at one instant, and gives their descriptions and the pins."""

    def add(pins: list[Pin]) -> Packet[Any]:
        return context.ask(methods.ADD_PINS, AddPinsRequest(resources=refs, pins=pins))

    response, owned = context.connection.pins.with_new(len(refs), add, context.deadline)
    return list(response.head.resources), owned


def attempt_on_all(context: Context, targets: Sequence[Target], use: Callable[[list[Ref]], T]) -> T:
    """Runs an operation that takes several resources, whatever their specifications."""
    while True:
        for target in targets:
            target.check_open()
        try:
            return use([target.resolved.ref for target in targets])
        except NotFoundError as error:
            if error.reason not in PIN_ENDINGS:
                raise
        # Each either pins again or says why it cannot.
        for target in targets:
            if target.is_pinned:
                target.describe(context)
