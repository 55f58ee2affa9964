"""Signs that a cell of the first line is one of its column's values, and not its name."""

from __future__ import annotations

import re

from tensortable._files.tabular.spellings import Spelling

# Not "error" or "missing", which often name a column.
_STAND_IN = re.compile(
    rf"|{Spelling.NULL.value}|(?i:unknown|undefined|nil|tb[acd]|n\.[ad]\.?|not (available|found)"
    "|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
)
# Forms that values share and names lack: an email address, a URL, and a hash or UUID.
_FORMS = (
    re.compile(r"[^@\s]+@[^@\s]+\.\w+"),
    re.compile(r"[a-z][a-z0-9]*://\S+"),
    re.compile(r"(?=.*[0-9])[0-9a-fA-F-]{16,}"),
)
_DIGITS = re.compile("[0-9]+")


def stands_for_number(cell: str) -> bool:
    """Whether people write it where a number belongs."""
    return bool(_STAND_IN.fullmatch(cell))


def has_form_of(cell: str, column: list[str]) -> bool:
    """As "u17" has above "u8", or a date above dates. Plain words have no form."""
    form = _form(cell)
    return form != cell and 2 * sum(_form(each) == form for each in column) > len(column)


def _form(cell: str) -> object:
    # No digit is left in it, so that it differs from any cell that has one.
    return next((form for form in _FORMS if form.fullmatch(cell)), None) or _DIGITS.sub("\0", cell)
