"""Parses JSON with the standard library, within limits that bound its memory."""

import json
import re
from typing import Any

from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.text import BLOCK_BYTES, open_text, text_head, to_utf8
from tensortable_core.limits import MIB, format_bytes

MAX_JSON_BYTES = 256 * MIB
# Parsed, each list or object takes about a hundred bytes, and each other value tens.
MAX_BRACKETS = 1 << 21
MAX_COMMAS = 1 << 24


def is_list_of_objects(source: Source, encoding: str | None) -> bool:
    return bool(re.match(rb"\s*\[\s*\{", text_head(source, encoding)))


def read_document(source: Source, encoding: str | None, decoder: json.JSONDecoder) -> Any:
    """Parses a whole file."""
    pieces, size, line, brackets, commas = [], 0, 1, 0, 0
    with open_text(source, encoding) as file:
        while text := file.read(BLOCK_BYTES):
            block = to_utf8(source, file, text, line)
            pieces.append(text)
            size, line = size + len(block), line + block.count(b"\n")
            brackets, commas = check_counts(source, block, None, brackets, commas)
            if size > MAX_JSON_BYTES:
                raise source.error(f"a JSON file must be at most {format_bytes(MAX_JSON_BYTES)}")
    return parse(source, "".join(pieces), 1, decoder)


def check_counts(
    origin: Origin, text: bytes, line: int | None, brackets: int = 0, commas: int = 0
) -> tuple[int, int]:
    """Adds the opening brackets and the commas of JSON text to the counts, and refuses too many."""
    brackets, commas = brackets + text.count(b"[") + text.count(b"{"), commas + text.count(b",")
    if brackets > MAX_BRACKETS or commas > MAX_COMMAS:
        raise origin.error(
            f"it has more than {MAX_BRACKETS:,} lists and objects, or {MAX_COMMAS:,} values, "
            "in one piece of JSON; save it as Parquet, or as JSON Lines with shorter lines",
            line,
        )
    return brackets, commas


def parse(
    origin: Origin, text: str, line: int, decoder: json.JSONDecoder, what: str = "JSON"
) -> Any:
    """Parses one value that starts on a line of a file."""
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        problem = f"it is not {what}: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise origin.error(problem, line + error.lineno - 1) from None
    except RecursionError:
        raise origin.error("its JSON is nested too deeply", line) from None
    except ValueError as error:
        raise origin.error(str(error), None if "\n" in text else line) from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Makes an object, and refuses a repeated name, which a dict would hide."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return members
