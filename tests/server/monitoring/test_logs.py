import json
import logging
import threading

import pytest

from tensortable_core.tokens import new_token
from tensortable_server.monitoring.logs import JsonFormatter, TextFormatter, log_to_stderr
from tests.support.processes import run_function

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


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_token_is_masked_wherever_it_came_from(formatter, record):
    token = new_token()
    record.args = (f"'{token}'",)
    record.exc_info[1].add_note(token)
    assert token not in formatter.format(record)
    assert formatter.format(record).count("<a token>") == 2


def fail_in_a_thread_and_a_finalizer():
    def fail(*_):
        raise ValueError(FORGERY)

    log_to_stderr(as_json=True)
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    type("Doomed", (), {"__del__": fail})()


def test_errors_that_nobody_handles_go_through_the_log_too():
    _, errors = run_function(fail_in_a_thread_and_a_finalizer)
    assert [FORGERY in json.loads(line)["traceback"] for line in errors.splitlines()] == [True] * 2
