"""Applies the access table to routes.

It decides from the request alone, before any name is looked up, so a refusal is the same whether
or not the name exists. The catalog sees to it that a pin leads to the container that its Ref says.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from tensortable_core.errors import NotFoundError, PermissionDeniedError, Reason, quoted
from tensortable_core.names import DEFAULT_CONTAINER
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.access.callers import current_caller
from tensortable_server.access.rules import EVERYWHERE, RULES
from tensortable_server.access.tokens import ALL_CONTAINERS, Level, Token
from tensortable_server.access.write_ids import make_own
from tensortable_server.calls.routes import Requests, Responses, Route, first_of

_Method: TypeAlias = methods.Method[Any, Any]
_Needs: TypeAlias = set[tuple[Level, str]]


class Leases(Protocol):
    def owner_of(self, lease_id: str) -> bytes | None: ...

    def container_of(self, pin: Pin) -> str: ...


class Guard:
    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    def around(self, route: Route) -> Route:
        method, short_cut = route.method, route.at_once

        def at_once(request: Packet[Any]) -> Packet[Any] | None:
            assert short_cut is not None
            self._check(method, request, current_caller.get().token(), set())
            return short_cut(request)

        async def serve(requests: Requests[Any]) -> Responses[Any]:
            caller = current_caller.get()
            needs: _Needs = set()
            # Before the route runs at all, as nothing obliges it to begin by reading its request.
            first = await first_of(requests)
            self._check(method, first, caller.token(), needs)

            async def checked() -> Responses[Any]:
                yield first
                async for request in requests:
                    _check_again(caller.token(), needs)
                    yield request

            async with aclosing(checked()) as allowed, aclosing(route.serve(allowed)) as responses:
                async for response in responses:
                    if route.may_pause:
                        _check_again(caller.token(), needs)
                    elif method is methods.LIST_CONTAINERS:
                        _keep_readable(response.head.containers, caller.token())
                    yield response

        return replace(route, serve=serve, at_once=short_cut and at_once, needs_caller=True)

    def _check(self, method: _Method, request: Packet[Any], token: Token, needs: _Needs) -> None:
        """Raises unless the token may make this request, and adds to `needs` what that took."""
        rule, head = RULES.get(method), request.head
        if rule is None:
            raise _not_granted(f"no token may call {method.name}, which has no access rule")
        for field, level in rule.items():
            if method is methods.COMMIT and field not in ("resource", head.WhichOneof("target")):
                continue
            value = ALL_CONTAINERS if field == EVERYWHERE else getattr(head, field)
            if level is None:
                for lease in [value] if isinstance(value, str) else {pin.lease for pin in value}:
                    self._check_owner(lease, token)
            elif method is methods.BACKUP and not head.HasField(field):
                _require(token, level, ALL_CONTAINERS, needs)
            else:
                for container in self._containers(value, token):
                    _require(token, level, container, needs)
        for step in request.children.get("steps", ()):
            self._check_step(step, token, needs)
        make_own(method, head, token.digest)

    def _check_step(self, step: Packet[Any], token: Token, needs: _Needs) -> None:
        for kind, calls in step.children.items():
            if kind not in methods.STEPS:
                raise _not_granted(f"no token may run the step {kind}, which has no access rule")
            for call in calls:
                self._check(methods.STEPS[kind], call, token, needs)

    def _containers(self, value: Any, token: Token) -> Iterator[str]:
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
        """A pin is enough to pick a resource, so a Ref may leave its container out."""
        with suppress(NotFoundError):
            return self._leases.container_of(pin)
        return ""

    def _check_owner(self, lease: str, token: Token) -> None:
        if self._leases.owner_of(lease) not in (None, token.digest):
            raise _not_granted("the lease was granted to another token")


def _require(token: Token, level: Level, container: str, needs: _Needs) -> None:
    if not token.allows(level, container):
        where = f"container {quoted(container or DEFAULT_CONTAINER)}"
        where = f"all containers ({ALL_CONTAINERS})" if container == ALL_CONTAINERS else where
        raise _not_granted(f"the token {quoted(token.name)} is not granted {level} on {where}")
    needs.add((level, container))


def _check_again(token: Token, needs: _Needs) -> None:
    """For a call that can last any time, during which its token may lose a grant."""
    for level, container in needs:
        _require(token, level, container, set())


def _keep_readable(containers: Any, token: Token) -> None:
    containers[:] = [each for each in containers if token.allows(Level.READ, each)]


def _not_granted(message: str) -> PermissionDeniedError:
    return PermissionDeniedError(message, Reason.NOT_GRANTED)
