import json
import logging

import pytest

from tensortable_server.monitoring.logs import JsonFormatter, TextFormatter

FORGERY = "x\n2030-01-01 00:00:00,000 INFO stopped\r\x1b[2K\u2028\x85\udcff"


@pytest.fixture
def record():
    error = ValueError(FORGERY)
    error.add_note(FORGERY)
    error.__cause__ = OSError(FORGERY)
    return logging.LogRecord(
        "a", logging.ERROR, "", 0, "é %s", (FORGERY,), (ValueError, error, None)
    )


def test_text_cannot_be_given_a_line_of_its_own(record):
    first, *rest = TextFormatter().format(record).splitlines()
    assert first.endswith(rf"ERROR é {ascii(FORGERY)[1:-1]}")
    assert "  | ValueError: x" in rest
    assert all(line.startswith("  | ") and line.isprintable() for line in rest)


def test_json_is_one_line_that_keeps_the_text(record):
    line = JsonFormatter().format(record)
    assert line.isascii()
    assert line.isprintable()
    fields = json.loads(line)
    assert (fields["level"], fields["message"]) == ("ERROR", f"é {FORGERY}")
    assert f"ValueError: {FORGERY}" in fields["traceback"]
