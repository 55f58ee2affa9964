"""A caller's upload as the router takes it. Its parts are checked one at a time, and not kept."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.uploads import CannotRepeatError
from tensortable._forwarding.checks import checked_part
from tensortable._forwarding.memory import GiveUpError, Memory
from tensortable_core.errors import TensorTableError
from tensortable_core.shared_errors import check_restored_rows
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet, decode
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.methods import Method
from tensortable_core.wire.specs import spec_from_message, uploaded_matrix_spec

# Splitting keeps a few 8-byte numbers for each row, however narrow the rows are.
_BYTES_PER_ROW = 16


def is_upload(method: Method[Any, Any]) -> bool:
    return "commit" in method.request.DESCRIPTOR.fields_by_name


class Upload:
    """The requests of an upload. Only the first can be read more than once."""

    def __init__(
        self,
        method: Method[Any, Any],
        first: Packet[Any],
        rest: Iterator[memoryview],
        memory: Memory,
    ) -> None:
        self._method, self._first, self._rest, self._memory = method, first, rest, memory
        self._has_begun = False

    def requests(self, target: ShardMap | None) -> Iterator[Packet[Any]]:
        """The checked parts, for the resource that they fill or, with None, for a new one."""
        try:
            yield from self._parts(target)
        except TensorTableError as error:
            raise GiveUpError(error.about(target.label) if target else error) from None

    def _parts(self, target: ShardMap | None) -> Iterator[Packet[Any]]:
        spec, part, rows = target.spec if target else self._new_spec(), self._first, 0
        while True:
            if part.arrays:
                part.arrays = checked_part(spec, part, rows)
                rows += (count := len(next(iter(part.arrays.values()))[0]))
                self._memory.for_request(part.array_bytes + count * _BYTES_PER_ROW)
            if part.head.commit and target and spec.kind is Kind.EMBEDDING:
                check_restored_rows(target.description.size, rows)
            yield part
            if part.head.commit:
                return
            if part is self._first and self._has_begun:
                raise CannotRepeatError
            self._has_begun = True
            if (message := next(self._rest, None)) is None:
                raise malformed("the upload ended without a message that sets commit")
            part = decode(self._method.request, message)

    def _new_spec(self) -> Spec:
        if self._method is m.CREATE_EMBEDDING:
            return uploaded_matrix_spec(self._first)
        return spec_from_message(self._first.head.spec)
