"""Resources in words and tables, for reprs, notebooks and the command line.

Whatever a user stored is shown as plain text, never as markup or terminal escapes.
"""

from __future__ import annotations

import html
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

from tensortable._values import Holder, ResourceInfo, info_from
from tensortable_core.limits import format_bytes
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.specs import spec_to_message

# A longer listing would stall a notebook, and longer types would drown a repr.
_MAX_PRINTED_ROWS = 1000
_MAX_TYPE_CHARACTERS = 200


def shown(text: str) -> str:
    """The text as it is, or quoted where that would hide something or look quoted."""
    is_plain = text and text.isprintable() and text == text.strip() and text[0] not in "'\""
    return text if is_plain else repr(text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def inert(text: str) -> str:
    """The text with its control characters escaped."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def state_of(resource: ResourceInfo) -> str:
    if resource.unreached_shards:
        return "unreachable"
    if resource.damage:
        return "damaged"
    if not resource.initialized:
        return "uninitialised"
    return "mutable" if resource.mutable else "static"


def miss_rate_of(resource: ResourceInfo) -> str:
    """The share of keys that were not found. It rounds to 0% or 100% only if that is exact."""
    if not (resource.hits and resource.misses):
        return "100%" if resource.misses else "0%" if resource.hits else "-"
    percent = 100 * resource.misses / (resource.hits + resource.misses)
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def holder_of(holder: Holder) -> str:
    """A holder in words, such as "trainer-3, process 71 at 10.0.0.7:50312 (2 pins)"."""
    pins = counted(holder.pins, "pin")
    return f"{shown(holder.client or 'a client')} at {shown(holder.address)} ({pins})"


def keys_of(resource: ResourceInfo) -> str:
    """The type of the keys, such as "int64" or "(shop: str, user: int64)"."""
    if isinstance(resource.key_dtype, dict):
        parts = (f"{shown(name)}: {part}" for name, part in resource.key_dtype.items())
        return f"({', '.join(parts)})"
    return resource.key_dtype or "-"


def values_of(resource: ResourceInfo) -> str:
    """The type of the values, such as "float32[64] as int8" or "{price: float32, city: str}"."""
    if resource.value_dtype is None:
        return "-"
    if isinstance(resource.value_dtype, str):
        stored = f" as {resource.quantize}" if resource.quantize else ""
        return _column(resource.value_dtype, resource.value_shape or ()) + stored
    fields = (
        f"{shown(name)}: {field if isinstance(field, str) else _column(*field)}"
        for name, field in resource.value_dtype.items()
    )
    return f"{{{', '.join(fields)}}}"


def _column(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape) or ''}"


def types_of(spec: Spec, size: int) -> str:
    """What a repr says of the contents, such as "str -> int64" or "float32[30522, 384]"."""
    resource = info_from(Description(spec=spec_to_message(spec)))
    if spec.kind is Kind.EMBEDDING:
        resource = replace(resource, value_shape=(size, *spec.fields[0].shape))
        return values_of(resource)
    return _cut(inert(f"{keys_of(resource)} -> {values_of(resource)}"))


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TYPE_CHARACTERS else f"{text[:_MAX_TYPE_CHARACTERS]}..."


class Listing(NamedTuple):
    """A table with a row for each resource."""

    header: list[str]
    rows: list[list[str]]
    # The numbers of the columns that are aligned to the right.
    right: list[int]


_COLUMNS: dict[str, Callable[[ResourceInfo], str]] = {
    "CONTAINER": lambda resource: resource.container,
    "NAME": lambda resource: "(unnamed)" if resource.name is None else shown(resource.name),
    "KIND": lambda resource: resource.kind,
    "STATE": state_of,
    "SIZE": lambda resource: f"{resource.size:,}",
    "MEMORY": lambda resource: format_bytes(resource.nbytes),
    "MISSES": miss_rate_of,
    "SHARDS": lambda resource: str(resource.shards),
    "REPLICAS": lambda resource: str(resource.replicas),
    "UID": lambda resource: resource.uid,
    "KEYS": keys_of,
    "VALUES": lambda resource: _cut(values_of(resource)),
    "HOLDERS": lambda resource: "; ".join(map(holder_of, resource.holders)) or "-",
}
_NUMBERS = ("SIZE", "MEMORY", "MISSES", "SHARDS", "REPLICAS")


def listing(resources: Sequence[ResourceInfo], *, is_full: bool) -> Listing:
    """The table that `tensortable ls` prints. A full one has the containers and the holders."""
    header = [title for title in _COLUMNS if is_full or title not in ("CONTAINER", "HOLDERS")]
    rows = [[inert(_COLUMNS[title](resource)) for title in header] for resource in resources]
    return Listing(header, rows, [header.index(title) for title in _NUMBERS])


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """A line for each row, with its cells in columns."""
    # Imported only now, as most programs print no table.
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        spaces = " " * (widths[column] - cell_len(cell))
        return spaces + cell if column in right else cell + spaces

    return ["  ".join(starmap(padded, enumerate(row))).rstrip() for row in rows]


class ResourceList(list[ResourceInfo]):
    """A list that prints as a table, and in a notebook as one in HTML."""

    # Whether it can have other containers' resources, or some with no name.
    is_full = False

    def __repr__(self) -> str:
        if not (table := self._table()):
            return super().__repr__()
        return "\n".join([*aligned([table.header, *table.rows], table.right), *self._rest()])

    def _repr_html_(self) -> str | None:
        if not (table := self._table()):
            return None

        def row(tag: str, cells: list[str]) -> str:
            line = ""
            for column, cell in enumerate(cells):
                style = f"text-align: {'right' if column in table.right else 'left'}"
                line += f'<{tag} style="{style}; white-space: pre">{html.escape(cell)}</{tag}>'
            return f"<tr>{line}</tr>"

        body = "".join(row("td", cells) for cells in table.rows)
        # Without these classes, a notebook would typeset a name that has dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{row("th", table.header)}</thead>'
            f"<tbody>{body}</tbody></table>{''.join(self._rest())}"
        )

    def _table(self) -> Listing | None:
        """None if it is empty, or has been given something other than a resource."""
        printed = self[:_MAX_PRINTED_ROWS]
        is_table = printed and all(isinstance(each, ResourceInfo) for each in printed)
        return listing(printed, is_full=self.is_full) if is_table else None

    def _rest(self) -> list[str]:
        rest = len(self) - _MAX_PRINTED_ROWS
        return [f"and {rest:,} more"] if rest > 0 else []
