"""Whether the quotes in a TSV file are text, or were put there by a program that writes CSV."""

from __future__ import annotations

import pyarrow.compute as pc

from tensortable._files.arrow_arrays import ArrowArray
from tensortable._files.tabular.spellings import matches

# A spreadsheet or pandas quotes a cell only for a quote or a comma inside it.
_QUOTED_FOR_CAUSE = '"(?:[^"]|"")*(?:""|,)(?:[^"]|"")*"'


class QuoteWatch:
    def __init__(self) -> None:
        # The row and the text of the first cell that opens with a quote.
        self.first: tuple[int, str] | None = None
        self.are_text = False

    def add(self, cells: ArrowArray, first_row: int) -> None:
        opens = pc.starts_with(cells, '"')
        if opens.true_count and not self.are_text:
            self.are_text = matches(cells, _QUOTED_FOR_CAUSE).true_count < opens.true_count
            index = pc.index(opens, True).as_py()
            self.first = self.first or (first_row + index, cells[index].as_py())
