"""Finds the columns that the options pick, by name or by number."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensortable._files.layout import Layout
from tensortable._files.options import Options
from tensortable._files.tabular.frame import KEY_NAME, Choice, Content, Frame
from tensortable_core.column_types import List, Plain, element_of
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_RECORD_FIELDS

_NAMES_SHOWN = 12
# pandas, polars and SQL give these names to a column that counts the rows.
_COUNTER = re.compile("(?i)index|level_0|row_?(nr|num|number|names)")


class Chooser:
    """Turns the options about columns into choices, or refuses them."""

    def __init__(self, frame: Frame, options: Options) -> None:
        self._frame, self._options = frame, options
        self._fields = {each.name: each for each in options.into.fields} if options.into else {}
        # A field is named as the user spells it, whatever the case of this file's header.
        self._spellings: dict[int, str] = {}
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for index, name in enumerate(frame.names):
            self._exact.setdefault(name, []).append(index)
            self._loose.setdefault(name.strip().casefold(), []).append(index)

    def keys(self) -> list[Choice]:
        """The key's columns."""
        frame, given, into = self._frame, self._options.key_column, self._options.into
        given = self._usual_key() if given is None else given
        indices = [
            self._index(each, "key_column")
            for each in (given if isinstance(given, tuple) else [given])
        ]
        if len(set(indices)) < len(indices):
            raise frame.origin.bad_option("key_column", "has a column twice")
        if into and {frame.names[index] for index in indices} == set(into.key_names):
            indices.sort(key=lambda index: into.key_names.index(frame.names[index]))
        dtypes = self._by_column(self._options.key_dtype, "key_dtype", indices)
        targets = Layout(into).key_fields if into else [None] * len(indices)
        if len(targets) != len(indices):
            raise frame.origin.bad_option(
                "key_column", f"must give the {len(targets)} columns of the table's key"
            )
        return [
            self._typed(Choice(index, frame.names[index], True), dtypes.get(index), target)
            for index, target in zip(indices, targets, strict=True)
        ]

    def _usual_key(self) -> tuple[str | int, ...]:
        """The key's columns when the options name none."""
        frame, into, replaced = self._frame, self._options.into, self._options.replaced
        saved = frame.layout.key_fields if frame.layout else ()
        wanted = into.key_names if into and frame.is_named else ()
        # A saved file knows its own key, which may have other names or none.
        if wanted and (not saved or set(wanted) <= self._exact.keys() - self._fields.keys()):
            return wanted
        if saved:
            return tuple(range(len(saved)))
        if replaced and replaced.key_type and self._exact.keys() >= set(replaced.key_names):
            return replaced.key_names
        return tuple(range(frame.index_levels or (len(into.key_names) if into else 0) or 1))

    def values(self, keys: list[Choice]) -> list[Choice]:
        """The columns of values. A matrix has no keys."""
        frame, options = self._frame, self._options
        if options.tensor is not None:
            indices = [self._index(options.tensor, "tensor")]
        elif options.value_columns is not None:
            indices = [self._index(given, "value_columns") for given in options.value_columns]
        elif frame.index_levels > 1 and not keys:
            raise frame.error(
                f"its pandas index has {frame.index_levels} levels; load it as a table"
            )
        else:
            state = len(frame.layout.state_fields) if frame.layout else 0
            skipped = {frame.row_labels, *(key.index for key in keys)}
            # A CSV file has a pandas index in its first column, under no name.
            if keys and len(frame.names) > 2 and not frame.names[0]:
                skipped.add(0)
            indices = [index for index in range(len(frame.names) - state) if index not in skipped]
        event_time = self._event_time(indices, keys)
        dtypes = self._by_column(options.value_dtype, "value_dtype", indices)
        fills = self._by_column(options.fill_null, "fill_null", indices)
        names = dict(enumerate(frame.names)) | self._spellings
        stack = not keys or bool(options.stack)
        choices = [
            Choice(i, names[i], fill=fills.get(i), is_stacked=stack, is_event_time=i == event_time)
            for i in indices
        ]
        return [
            self._typed(each, dtypes.get(each.index), self._target_of(each, len(choices)))
            for each in choices
        ]

    def _event_time(self, indices: list[int], keys: list[Choice]) -> int | None:
        """The column of event times, which it adds to the value columns if they lack it."""
        options, frame = self._options, self._frame
        if (given := options.event_time) is None:
            replaced = options.replaced if keys and not options.stack else None
            specs = (
                [options.into] if options.into else [frame.layout and frame.layout.spec, replaced]
            )
            name = next((spec.event_time for spec in specs if spec and spec.event_time), None)
            return next((index for index in indices if frame.names[index] == name), None)
        index = self._index(given, "event_time")
        if not keys or index in (key.index for key in keys):
            raise frame.origin.bad_option("event_time", "must name a column of a table's values")
        indices += [index] * (index not in indices)
        return index

    def _target_of(self, choice: Choice, count: int) -> Field | None:
        """The field that one of `count` columns goes into, if the table exists."""
        if (into := self._options.into) is None:
            return None
        if not into.is_record:
            if count > 1 or self._options.stack:
                return None
            self._check_is_value(choice, into.value_name)
            return into.fields[0]
        if choice.name not in self._fields:
            raise self._frame.error(
                f"the table has no field for {choice}, only {quoted(into.field_names)}; add it "
                f"with add_fields, or {choice.omission(self._frame.origin)}"
            )
        return self._fields[choice.name]

    def _check_is_value(self, choice: Choice, value_name: str) -> None:
        """Refuses to write a column over plain values of another name, unless it was chosen."""
        frame, options = self._frame, self._options
        is_chosen = options.value_columns is not None or options.tensor is not None
        # A save names plain values "value".
        is_same = choice.name.strip().casefold() in (value_name.strip().casefold(), "value")
        if value_name and frame.is_named and not (is_chosen or is_same):
            raise frame.error(
                f"the table's values are {quoted(value_name)}, and not {choice}; to write it in "
                f"their place, name it in {frame.origin.option('value_columns')}"
            )

    def _typed(self, choice: Choice, asked: DType | Field | None, target: Field | None) -> Choice:
        """The choice with the type that the user asked for, or that the table has."""
        dtype = asked if isinstance(asked, DType) else None
        if isinstance(asked, Field) or (target and self._frame.is_text):
            whole = target or asked
            assert isinstance(whole, Field)
            element = element_of(whole.value_type)
            dtype = element.dtype if isinstance(element, Plain) else None
            # Text is read as it is, and then parsed as times, decimals or lists of any length.
            is_list = self._frame.has_cells and isinstance(whole.value_type, List)
            dtype = DType.STR if self._frame.is_text and (is_list or not dtype) else dtype
        return replace(
            choice, dtype=dtype, target=target or (asked if isinstance(asked, Field) else None)
        )

    def check_key(self, key: Choice, content: Content) -> None:
        """Refuses to take the first column for the key, unasked, if it may only count the rows."""
        frame, doubt = self._frame, self._frame.key_doubt
        if content.dtype.is_integer and frame.is_named and len(frame.names) > 2:
            has_other = any(map(KEY_NAME.fullmatch, frame.names))
            if key.name in ("", "Unnamed: 0") or (has_other and _COUNTER.fullmatch(key.name)):
                doubt = f"its first column, {quoted(key.name)}, may hold ids or row numbers"
        if doubt and self._options.key_column is None and isinstance(self._usual_key()[0], int):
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
            role = "key" if option == "key_dtype" else "value"
            raise self._frame.origin.bad_option(option, f"{problem} a {role} column")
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
