"""What a handle points at, and how an operation reaches it when names move and servers restart."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensortable._plans.call import Plan, T, ask
from tensortable._plans.pins import OwnedPin, Pins
from tensortable._plans.write_ids import WriteIds
from tensortable_core.errors import NotFoundError, Reason, TensorTableError
from tensortable_core.names import label
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.leases_pb2 import AddPinsRequest
from tensortable_core.proto.resource_pb2 import Description, Pin, Ref
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.specs import spec_from_message

PIN_ENDINGS = (Reason.CLOSED, Reason.LEASE_LOST, Reason.SERVER_RESTARTED)


class Context:
    """What plans need of the client that runs them, in this process."""

    def __init__(self, pins: Pins, *, strict: bool) -> None:
        self.pins = pins
        self.strict = strict
        # Those whose pins this process owns.
        self.pinned: weakref.WeakSet[Target] = weakref.WeakSet()
        self.lock = threading.Lock()
        # A batch borrows one for all its calls.
        self.batch_ids = WriteIds()


@dataclass(frozen=True)
class Reach:
    """The resource that a handle last saw, and the Refs that lead to it."""

    spec: Spec
    uid: str
    size: int
    # Whatever the name means now.
    ref: Ref
    # The same, if arrays made for `spec` suit it. Publishing a new version then costs no retry.
    read_ref: Ref
    # This very resource, so that a retry never writes to two.
    write_ref: Ref

    @staticmethod
    def of(description: Description, pin: Pin | None) -> Reach:
        container, name = description.container, description.name
        return Reach(
            spec_from_message(description.spec),
            description.uid,
            description.size,
            Ref(container=container, name=name, pin=pin),
            Ref(container=container, name=name, pin=pin, spec_id=description.spec_id),
            Ref(container=container, name=name, pin=pin, uid=description.uid),
        )

    def check_kind(self, kind: Kind) -> None:
        try:
            self.spec.check_kind(kind)
        except TensorTableError as error:
            raise error.about(label("resource", self.ref.container, self.ref.name)) from None


class Target:
    def __init__(self, reach: Reach) -> None:
        self.kind = reach.spec.kind
        self.reach = reach
        self.container = reach.ref.container
        self.name = reach.ref.name or None
        self.is_pinned = reach.ref.HasField("pin")
        self.is_closed = False
        # None if it has no pin, or has only borrowed one.
        self._owned: OwnedPin | None = None

    @staticmethod
    def of(context: Context, description: Description, owned: OwnedPin | None = None) -> Target:
        target = Target(Reach.of(description, owned.pin if owned else None))
        if owned:
            with context.lock:
                target._owned = owned
                context.pinned.add(target)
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

    def prepared(self, context: Context, prepare: Callable[[Reach], T]) -> Plan[tuple[T, Reach]]:
        """What `prepare`, which checks and converts arguments, makes for this resource."""
        is_fresh = self.is_pinned
        while True:
            self.check_open()
            reach = self.reach
            try:
                return prepare(reach), reach
            except TensorTableError as error:
                # The arguments may be right for what the name means now.
                if not is_fresh:
                    yield from self.describe(context)
                if is_fresh or self.reach.uid == reach.uid:
                    raise error.about(self.label) from None
                is_fresh = True

    def attempt(self, context: Context, prepare: Callable[[Reach], Plan[T]]) -> Plan[T]:
        """Runs an operation. `prepare` checks and converts its arguments, and returns the rest."""
        while True:
            plan, reach = yield from self.prepared(context, prepare)
            try:
                return (yield from plan)
            except TensorTableError as error:
                if error.reason == Reason.NAME_MOVED:
                    yield from self.describe(context)
                elif error.reason in PIN_ENDINGS:
                    yield from self._pin_again(context, reach, error)
                else:
                    raise

    def describe(self, context: Context, *, with_counts: bool = False) -> Plan[Description]:
        response = yield from self.attempt(
            context,
            lambda reach: ask(
                methods.DESCRIBE,
                DescribeRequest(resource=reach.ref, without_counts=not with_counts),
            ),
        )
        if not self.is_pinned:
            reach = Reach.of(response.head, None)
            reach.check_kind(self.kind)
            self.reach = reach
        return response.head

    def _is_owned_in(self, context: Context) -> bool:
        return self._owned is not None and self._owned.owner is context.pins

    def _pin_again(self, context: Context, failed: Reach, error: TensorTableError) -> Plan[None]:
        self.check_open()
        if self.reach is not failed:
            return
        # A borrowed pin ends with its owner's, unless a restart took both.
        is_mine = error.reason == Reason.LEASE_LOST and self._is_owned_in(context)
        if not (is_mine or error.reason == Reason.SERVER_RESTARTED):
            raise NotFoundError(f"{self.label}: {error}", error.reason) from None
        ref = Ref(container=self.container, uid=failed.uid)
        try:
            (description,), (owned,) = yield from add_pins(context, [ref])
        except NotFoundError:
            message = f"{self.label}: {error}, and nothing else kept the resource"
            raise NotFoundError(message, error.reason) from None
        description.name = self.name or ""
        with context.lock:
            if self.reach is failed and not self.is_closed:
                self.reach, self._owned = Reach.of(description, owned.pin), owned
                context.pinned.add(self)

    def needs_new_pin(self, context: Context) -> bool:
        lease = context.pins.lease
        return not self.is_closed and (lease is None or self.reach.ref.pin.lease != lease.id)

    def close(self, context: Context) -> Plan[None]:
        with context.lock:
            owned = self._owned if self._is_owned_in(context) else None
            self.is_closed, self._owned = self.is_pinned, None
            context.pinned.discard(self)
        # One that is on loan ends when the last loan is dropped.
        if owned and not owned.loans:
            yield from context.pins.end(owned)


def add_pins(context: Context, refs: list[Ref]) -> Plan[tuple[list[Description], list[OwnedPin]]]:
    response, owned = yield from context.pins.with_new(
        len(refs), lambda pins: ask(methods.ADD_PINS, AddPinsRequest(resources=refs, pins=pins))
    )
    return list(response.head.resources), owned


def attempt_on_all(
    context: Context, targets: Sequence[Target], use: Callable[[list[Ref]], Plan[T]]
) -> Plan[T]:
    """Runs an operation that takes several resources, whatever their specifications."""
    while True:
        for target in targets:
            target.check_open()
        try:
            return (yield from use([target.reach.ref for target in targets]))
        except NotFoundError as error:
            if error.reason not in PIN_ENDINGS:
                raise
        # Each either pins again or says why it cannot.
        for target in targets:
            if target.is_pinned:
                yield from target.describe(context)
