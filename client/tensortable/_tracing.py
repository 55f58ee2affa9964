"""Makes each of a user's calls one span, if the program has a tracer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from tensortable._session import Context, needs_span
from tensortable_core.limits import MAX_NAME_BYTES
from tensortable_core.names import is_encodable

C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Any])


def traced_methods(kind: C) -> C:
    """Traces each public method that the class defines with a `timeout`, as those make calls.

    `close` is left out, as it seldom makes one, and so is `changes`, which only gives an iterator.
    """
    for name, method in list(vars(kind).items()):
        is_public = inspect.isfunction(method) and not name.startswith("_")
        if (
            is_public
            and name not in ("close", "changes")
            and "timeout" in inspect.signature(method).parameters
        ):
            setattr(kind, name, traced(method))
    return kind


def traced(function: F) -> F:
    """Traces a function whose first argument has a `_session` and a `_subject`.

    That is a container and a name. An argument called `name` stands in for a name of None.
    """
    operation = function.__name__.lstrip("_")
    first, *others = inspect.signature(function).parameters
    takes_name = others[:1] == ["name"]

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        if not needs_span() or (owner := given[0] if given else named.get(first)) is None:
            return function(*given, **named)
        from tensortable._spans import span

        container, name = owner._subject
        if name is None and takes_name:
            name = _if_exportable(given[1] if len(given) > 1 else named.get("name"))
        with span(owner._session.settings.address, operation, container, name):
            return function(*given, **named)

    return cast("F", call)


def span_of_steps(context: Context, steps: Sequence[Any]) -> AbstractContextManager[None]:
    """The span of a read or a batch. By the conventions, a batch of one step is just that step."""
    from tensortable._spans import span

    operation = _common([_operation_of(step) for step in steps])
    container = _common([step.target.container for step in steps])
    name = container and _common([step.target.name for step in steps])
    address = context.connection.tunnels.address
    if len(steps) == 1:
        return span(address, operation, container, name)
    return span(address, f"BATCH {operation or ''}".strip(), container, name, len(steps))


def _operation_of(step: Any) -> str:
    if not hasattr(step, "operation"):
        return "apply_gradients"
    return str(step.operation.step_field or step.operation.unary_method.name.lower())


def _common(values: list[str | None]) -> str | None:
    return values[0] if len(set(values)) == 1 else None


def _if_exportable(name: object) -> str | None:
    """The name, unless it is so malformed that an exporter would lose other spans over it."""
    is_sound = isinstance(name, str) and len(name) <= MAX_NAME_BYTES and is_encodable(name)
    return cast("str", name) if is_sound else None
