"""The columns that the options pick, by name or by number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tensortable._files.options import Options
from tensortable._files.tabular.frame import Choice, Frame
from tensortable_core.errors import InvalidArgumentError, Reason, quoted

_NAMES_SHOWN = 12


class Chooser:
    def __init__(self, frame: Frame, options: Options) -> None:
        self._frame, self._options = frame, options
        # A field is named as the user spells it, whatever the case of this file's header.
        self._spellings: dict[int, str] = {}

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
        else:
            state = len(frame.layout.state_fields) if frame.layout else 0
            indices = [i for i in range(len(frame.names) - state) if not key or i != key.index]
        dtypes = self._by_column(options.value_dtype, "value_dtype", indices)
        fills = self._by_column(options.fill_null, "fill_null", indices)
        return [
            Choice(i, self._spellings.get(i, frame.names[i]), False, dtypes.get(i), fills.get(i))
            for i in indices
        ]

    def check_field_names(self, values: list[Choice]) -> None:
        option = self._frame.origin.option("value_columns")
        for choice in values:
            if not choice.name:
                raise self._frame.error(
                    f"column number {choice.index} has no name, which a record's field needs; "
                    f"name it, or leave it out with {option}"
                )
        name, count = Counter(choice.name for choice in values).most_common(1)[0]
        if count > 1:
            raise self._frame.error(
                f"{count} columns have the name {quoted(name)}; rename them, "
                f"or choose by number with {option}"
            )

    def listing(self) -> str:
        names = self._frame.names
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        return ", ".join(quoted(name, 40) for name in names[:_NAMES_SHOWN]) + more

    def _by_column(self, given: Any, option: str, indices: list[int]) -> dict[int, Any]:
        if not isinstance(given, Mapping):
            return dict.fromkeys(indices, given)
        found = {self._index(column, option): value for column, value in given.items()}
        if unused := found.keys() - set(indices):
            name = quoted(self._frame.names[min(unused)])
            raise self._bad_option(option, f"names the column {name}, which is not a value column")
        return found

    @cached_property
    def _lookups(self) -> list[dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for index, name in enumerate(self._frame.names):
            exact.setdefault(name, []).append(index)
            loose.setdefault(_folded(name), []).append(index)
        return [exact, loose]

    def _index(self, given: object, option: str) -> int:
        frame, (exact, loose) = self._frame, self._lookups
        if isinstance(given, str):
            matches = exact.get(given) or loose.get(_folded(given), [])
        elif isinstance(given, int) and 0 <= given < len(frame.names):
            # A command line cannot tell the name 2 from the number.
            if frame.origin.has_flags and exact.get(str(given), [given]) != [given]:
                raise self._bad_option(option, f"{given} is one column's name and another's number")
            return given
        else:
            matches = exact.get(str(given), []) if isinstance(given, int) else []
        if len(matches) > 1:
            problem = f"{quoted(given)} could be any of the columns {matches}; give its number"
            raise self._bad_option(option, problem)
        if not matches:
            raise self._bad_option(
                option,
                f"asks for {quoted(given)}, but the columns, numbered from 0, are {self.listing()}",
            )
        if isinstance(given, str):
            self._spellings.setdefault(matches[0], given)
        return matches[0]

    def _bad_option(self, option: str, problem: str) -> InvalidArgumentError:
        origin = self._frame.origin
        message = f"{origin.label}: {origin.option(option).rstrip('=')} {problem}"
        return InvalidArgumentError(message, Reason.BAD_ARGUMENT)


def _folded(name: str) -> str:
    return name.strip().casefold()
