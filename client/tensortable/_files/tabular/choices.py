"""Finds the columns that the options pick, by name or by number."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tensortable._files.options import Options
from tensortable._files.tabular.frame import KEY_NAME, Choice, Content, Frame
from tensortable_core.errors import quoted
from tensortable_core.limits import MAX_RECORD_FIELDS

_NAMES_SHOWN = 12
# pandas, polars and SQL give these names to a column that counts the rows.
_COUNTER = re.compile("(?i)index|level_0|row_?(nr|num|number|names)")


class Chooser:
    """Turns the options about columns into choices, or refuses them."""

    def __init__(self, frame: Frame, options: Options) -> None:
        self._frame, self._options = frame, options
        # A field is named as the user spells it, whatever the case of this file's header.
        self._spellings: dict[int, str] = {}
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for index, name in enumerate(frame.names):
            self._exact.setdefault(name, []).append(index)
            self._loose.setdefault(name.strip().casefold(), []).append(index)

    def key(self) -> Choice:
        given = self._options.key_column
        index = self._index(0 if given is None else given, "key_column")
        return Choice(index, self._frame.names[index], True, self._options.key_dtype)

    def values(self, key: Choice | None) -> list[Choice]:
        frame, options = self._frame, self._options
        if options.tensor is not None:
            indices = [self._index(options.tensor, "tensor")]
        elif options.value_columns is not None:
            indices = [self._index(given, "value_columns") for given in options.value_columns]
        elif frame.index_levels > 1:
            raise frame.error(
                f"its pandas index has {frame.index_levels} levels, and a key is one value; join "
                "them into one column, or call reset_index and choose the columns"
            )
        else:
            state = len(frame.layout.state_fields) if frame.layout else 0
            skipped = {frame.row_labels, key and key.index}
            # A CSV file has a pandas index in its first column, under no name.
            if key and key.index and len(frame.names) > 2 and not frame.names[0]:
                skipped.add(0)
            indices = [index for index in range(len(frame.names) - state) if index not in skipped]
        dtypes = self._by_column(options.value_dtype, "value_dtype", indices)
        fills = self._by_column(options.fill_null, "fill_null", indices)
        names = dict(enumerate(frame.names)) | self._spellings
        stack = not key or bool(options.stack)
        return [Choice(i, names[i], False, dtypes.get(i), fills.get(i), stack) for i in indices]

    def check_key(self, key: Choice, content: Content) -> None:
        """Refuses to take the first column for the key, unasked, if it may only count the rows."""
        frame, doubt = self._frame, self._frame.key_doubt
        if content.dtype.is_integer and frame.is_named and len(frame.names) > 2:
            has_other = any(map(KEY_NAME.fullmatch, frame.names))
            if key.name in ("", "Unnamed: 0") or (has_other and _COUNTER.fullmatch(key.name)):
                doubt = f"its first column, {quoted(key.name)}, may hold ids or row numbers"
        if doubt and self._options.key_column is None:
            option = frame.origin.option("key_column")
            raise frame.error(f"{doubt}; choose the key with {option}, from {self.listing()}")

    def check_fields(self, values: list[Choice]) -> None:
        """Refuses columns that cannot be the fields of a record."""
        name, count = Counter(choice.name for choice in values).most_common(1)[0]
        if len(values) > MAX_RECORD_FIELDS:
            problem = f"it has {len(values):,} columns; a record has at most {MAX_RECORD_FIELDS:,}"
        elif unnamed := [choice.index for choice in values if not choice.name]:
            problem = f"column number {unnamed[0]} has no name, which a record's field needs"
        elif count > 1:
            problem = f"{count} columns have the name {quoted(name)}"
        else:
            return
        option = self._frame.origin.option("value_columns")
        raise self._frame.error(f"{problem}; choose the columns, by name or number, with {option}")

    def listing(self) -> str:
        names = self._frame.names
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        return ", ".join(quoted(name, 40) for name in names[:_NAMES_SHOWN]) + more

    def _by_column(self, given: Any, option: str, indices: list[int]) -> dict[int, Any]:
        if not isinstance(given, Mapping):
            return dict.fromkeys(indices, given)
        found = {self._index(column, option): value for column, value in given.items()}
        if unused := found.keys() - set(indices):
            problem = f"names the column {quoted(self._frame.names[min(unused)])}, which is not"
            raise self._frame.origin.bad_option(option, f"{problem} a value column")
        return found

    def _index(self, given: object, option: str) -> int:
        origin, exact = self._frame.origin, self._exact
        if isinstance(given, int) and 0 <= given < len(self._frame.names):
            # A command line cannot tell the name 2 from the number.
            if origin.has_flags and exact.get(str(given), [given]) != [given]:
                raise origin.bad_option(
                    option, f"{given} is one column's name and another's number"
                )
            return given
        matches = exact.get(name := str(given)) or self._loose.get(name.strip().casefold(), [])
        if len(matches) > 1:
            problem = f"{quoted(given)} could be any of the columns {matches}; give its number"
            raise origin.bad_option(option, problem)
        if not matches:
            problem = f"asks for {quoted(given)}, but the columns, from 0, are {self.listing()}"
            raise origin.bad_option(option, problem)
        self._spellings.setdefault(matches[0], name)
        return matches[0]
