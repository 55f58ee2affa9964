"""The interceptors that apply the access table to calls.

They decide from the request alone, before any name is looked up, so a refusal is the same whether
or not the name exists. The catalog checks that a pin leads to the container that its Ref gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Protocol, TypeAlias

from tensortable_core.errors import NotFoundError, PermissionDeniedError, Reason, quoted
from tensortable_core.names import DEFAULT_CONTAINER
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.access.callers import current_caller
from tensortable_server.access.rules import EVERYWHERE, RULES
from tensortable_server.access.tokens import ALL_CONTAINERS, Level, Token

_Method: TypeAlias = methods.Method[Any, Any]


class Leases(Protocol):
    """What the guard needs to know of a server's or a cluster's leases."""

    def owner_of(self, lease_id: str) -> bytes | None: ...

    def container_of(self, pin: Pin) -> str: ...


class Guard:
    """Refuses what the caller's token is not granted."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    async def check(self, method: _Method, first: Packet[Any], message: Packet[Any]) -> None:
        """Checks the call's first request. It does so at each message, as a grant may be lost."""
        self._check(method, first, current_caller.get().token())

    async def hide_containers(
        self, method: _Method, first: Packet[Any], response: Packet[Any]
    ) -> None:
        """Takes what the token may not read out of the response of ListContainers."""
        token, containers = current_caller.get().token(), response.head.containers
        containers[:] = [each for each in containers if token.allows(Level.READ, each)]

    def _check(self, method: _Method, request: Packet[Any], token: Token) -> None:
        """Raises unless the token meets the rules of the request and of each of its steps."""
        rule, head = RULES.get(method), request.head
        if rule is None:
            raise _not_granted(f"no token may call {method.name}, which has no access rule")
        if method in (methods.LIST_RESOURCES, methods.LIST_LAYOUTS):
            # A uid leads to its resource, so a reader must not learn those of private ones.
            head.with_unnamed &= token.allows(Level.ADMIN, head.container)
        for field, level in rule.items():
            if method is methods.COMMIT and field not in ("resource", head.WhichOneof("target")):
                continue
            value = ALL_CONTAINERS if field == EVERYWHERE else getattr(head, field)
            if isinstance(value, Ref) and not value.container and value.HasField("pin"):
                # Its container is filled in below, and calls may share a head.
                head = request.head = deepcopy(head)
                value = getattr(head, field)
            if level is None:
                for lease in [value] if isinstance(value, str) else {pin.lease for pin in value}:
                    self._check_owner(lease, token)
            elif method is methods.BACKUP and not head.HasField(field):
                _require(token, level, ALL_CONTAINERS)
            else:
                for container in self._containers(value, token):
                    _require(token, level, container)
        steps: Any = request.children.get("steps", ())
        for step in steps:
            self._check(step.method, step, token)

    def _containers(self, value: Any, token: Token) -> Iterator[str]:
        """Yields the containers that a field leads to, and checks the owner of each pin in it."""
        if isinstance(value, (Ref, Destination)):
            if value.HasField("pin"):
                self._check_owner(value.pin.lease, token)
                if not value.container and isinstance(value, Ref):
                    value.container = self._container_of(value.pin)
            yield value.container
        elif isinstance(value, str):
            yield value
        else:
            for each in value.values() if isinstance(value, Mapping) else value:
                yield from self._containers(each, token)

    def _container_of(self, pin: Pin) -> str:
        """Finds the container that a Ref left out, as it may when it has a pin."""
        with suppress(NotFoundError):
            return self._leases.container_of(pin)
        return ""

    def _check_owner(self, lease: str, token: Token) -> None:
        if self._leases.owner_of(lease) not in (None, token.digest):
            raise _not_granted("the lease was granted to another token")


def _require(token: Token, level: Level, container: str) -> None:
    if not token.allows(level, container):
        where = f"container {quoted(container or DEFAULT_CONTAINER)}"
        where = f"all containers ({ALL_CONTAINERS})" if container == ALL_CONTAINERS else where
        raise _not_granted(f"the token {quoted(token.name)} is not granted {level} on {where}")


def _not_granted(message: str) -> PermissionDeniedError:
    return PermissionDeniedError(message, Reason.NOT_GRANTED)
