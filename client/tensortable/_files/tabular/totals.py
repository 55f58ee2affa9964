"""A spreadsheet's row of totals, which would pass for an entry and turn integer keys to text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from tensortable._files.tabular.conversion import Converter, converted_batches
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

_LABEL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


def check_last_row(
    frame: Frame, choices: Sequence[Choice], contents: Sequence[Content], last_key: str
) -> None:
    """The first choice is the key. "total" is also a word, so a column must add up as well."""
    if not _LABEL.fullmatch(last_key):
        return
    converters = [
        Converter(frame, Choice(choice.index, choice.name, fill=0), content, DType.FLOAT64)
        for choice, content in zip(choices[1:], contents[1:], strict=True)
        if (content.dtype.is_float or content.dtype.is_integer) and not content.shape
    ]
    sums, lasts, rows = np.zeros(len(converters)), np.zeros(len(converters)), 0
    for arrays in converted_batches(frame, converters) if converters else ():
        numbers = np.array(arrays)
        with np.errstate(all="ignore"):
            sums, lasts, rows = sums + numbers.sum(axis=1), numbers[:, -1], rows + numbers.shape[1]
    pairs = zip(sums.tolist(), lasts.tolist(), strict=True)
    if rows > 2 and any(
        last and math.isclose(total / 2, last, rel_tol=1e-3) for total, last in pairs
    ):
        raise frame.error(
            f"the row {quoted(last_key)} seems to be the total of the others; remove it, or give "
            f"{choices[0].dtype_option(frame.origin, 'str')} to keep it",
            rows - 1,
        )
