"""Reading all the rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensortable._arrays.outputs import exported, exported_as_arrow
from tensortable._operations.instants import Source
from tensortable._operations.target import Resolved
from tensortable._session import Context
from tensortable._transport.calls import streamed
from tensortable._transport.scans import head_and_parts
from tensortable_core.arrays import Numbers
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet


def export(context: Context, resolved: Resolved, *, as_arrow: bool = False) -> list[Numbers]:
    """A table's keys and values, or an embedding's matrix, or else one Arrow table."""

    def join(responses: Iterable[Packet[ScanResponse]]) -> list[Numbers]:
        head, parts = head_and_parts(_as_read(resolved.spec, responses))
        if as_arrow:
            return [exported_as_arrow(resolved.spec, parts)]
        return exported(resolved.spec, parts, head.size)

    request = ScanRequest(
        resource=resolved.read_ref, large_parts=True, accepts_packed=True, accepts_quantized=True
    )
    return context.call(streamed(methods.SCAN, request, join))


def open_scan(
    context: Context,
    resolved: Resolved,
    *,
    at_one_instant: bool = False,
    with_state: bool = False,
    with_cursor: bool = False,
    source: Source | None = None,
) -> tuple[Spec, Iterator[Packet[ScanResponse]]]:
    """Starts a scan. With state, a response also has the progress and spec.state_fields()."""
    request = ScanRequest(
        large_parts=True,
        accepts_packed=True,
        accepts_quantized=True,
        resource=source.ref if source else resolved.read_ref,
        instant=source.instant if source else b"",
        at_one_instant=at_one_instant,
        with_state=with_state,
        with_cursor=with_cursor,
    )
    return resolved.spec, _as_read(
        resolved.spec, context.call(streamed(methods.SCAN, request, None))
    )


def _as_read(
    spec: Spec, responses: Iterable[Packet[ScanResponse]]
) -> Iterator[Packet[ScanResponse]]:
    """The responses, with quantised rows as float32."""

    def dequantized() -> Iterator[Packet[ScanResponse]]:
        for response in responses:
            rows = spec.dequantized(response.required("values"))
            yield Packet(response.head, keys=response.optional("keys"), values=rows)

    return dequantized() if spec.quantization else iter(responses)
