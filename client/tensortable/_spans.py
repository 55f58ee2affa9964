"""Spans, by OpenTelemetry's conventions for databases. Only a program with a tracer imports it."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TypeVar

from opentelemetry import trace

from tensortable._transport.traces import Trace, current_trace
from tensortable_core.addresses import host_and_port, is_unix, socket_path, split_addresses
from tensortable_core.errors import TensorTableError

T = TypeVar("T")
_SYSTEM = "tensortable"
# When this thread's job was queued, in nanoseconds. Its caller has been waiting since then.
_queued_at: ContextVar[int | None] = ContextVar("queued_at", default=None)


@contextlib.contextmanager
def span(
    address: str,
    operation: str | None = None,
    container: str | None = None,
    name: str | None = None,
    batch_size: int | None = None,
) -> Iterator[None]:
    """Makes the block one client span, whose context its calls carry to the servers."""
    attributes = {
        **_server_attributes(address),
        "db.operation.name": operation,
        "db.namespace": container,
        "db.collection.name": name,
        "db.operation.batch.size": batch_size,
    }
    # An error's message may quote a key, so nothing may record the exception itself.
    with _tracer_of(trace.get_tracer_provider()).start_as_current_span(
        " ".join(filter(None, (operation, name or container))) or _SYSTEM,
        kind=trace.SpanKind.CLIENT,
        attributes={key: value for key, value in attributes.items() if value is not None},
        start_time=_queued_at.get(),
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        token = current_trace.set(calls := Trace(_traceparent(started.get_span_context())))
        try:
            yield
        except BaseException as error:
            _record_failure(started, error)
            raise
        finally:
            current_trace.reset(token)
            if calls.key_count is not None:
                started.set_attribute("tensortable.key_count", calls.key_count)


def submit_in_context(
    submit: Callable[[Callable[[], T]], Future[T]], job: Callable[[], T], address: str
) -> Future[T]:
    """Queues a job whose span is to be under the caller's, and to include its wait."""
    context, has_span = copy_context(), current_trace.get() is not None
    context.run(_queued_at.set, time.time_ns())

    def run() -> T:
        nonlocal has_span
        has_span = True
        return context.run(job)

    def report_if_never_run(future: Future[T]) -> None:
        if not (has_span or future.cancelled()) and (error := future.exception()):
            context.run(_report_unsent, address, error)

    future = submit(run)
    future.add_done_callback(report_if_never_run)
    return future


def _report_unsent(address: str, error: BaseException) -> None:
    with span(address):
        _record_failure(trace.get_current_span(), error)


def _record_failure(failed: trace.Span, error: BaseException) -> None:
    failed.set_status(trace.StatusCode.ERROR)
    if isinstance(error, TensorTableError):
        reason = str(error.reason)
        failed.set_attributes({"error.type": reason, "db.response.status_code": reason})
    else:
        kind = f"{type(error).__module__}.{type(error).__qualname__}"
        failed.set_attribute("error.type", kind.removeprefix("builtins."))


def _traceparent(ids: trace.SpanContext) -> str:
    if not ids.is_valid:
        return ""
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


@functools.lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    disabled = os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").split(",")
    if _SYSTEM in map(str.strip, disabled):
        return trace.NoOpTracer()
    return provider.get_tracer(_SYSTEM)


@functools.lru_cache(maxsize=64)
def _server_attributes(addresses: str) -> dict[str, str | int]:
    address = split_addresses(addresses)[0]
    if is_unix(address):
        return {"db.system.name": _SYSTEM, "server.address": socket_path(address)}
    host, port = host_and_port(address)
    return {"db.system.name": _SYSTEM, "server.address": host, "server.port": port}
