"""Tells the files that `save` wrote from others, where the format alone does not say."""

from __future__ import annotations

import re

from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.numpy_files import _header
from tensortable._files.safetensors import tensors
from tensortable._files.source import Source
from tensortable_core.spec import Kind

_MATRIX_AS_TEXT = re.compile(rb'(\xef\xbb\xbf)?("?value::\w+\[0\]|\{"value":\[)')


def kind_with_columns(source: Source, format: str) -> Kind | None:
    """What an .npy or safetensors file holds, if it has several columns and not just a matrix."""
    if format == "npy":
        with source.open() as file:
            return Kind.TABLE if _header(source, file, None)[2].names else None
    if format == "safetensors" and (note := tensors(source)[1].get(METADATA_KEY)):
        layout = Layout.from_note(note, source)
        if layout.spec.kind is Kind.TABLE or layout.progress:
            return layout.spec.kind
    return None


def kind_of_text(source: Source) -> Kind:
    return Kind.EMBEDDING if _MATRIX_AS_TEXT.match(source.head(64)) else Kind.TABLE
