"""The log's two forms. In both, only the server can start a line, whatever text a message holds."""

from __future__ import annotations

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

from tensortable_core.tokens import without_tokens


class TextFormatter(logging.Formatter):
    """One line for each record, and then its traceback with a bar before every line."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"  | {line}" for line in self.formatException(record.exc_info).split("\n")]
        return without_tokens("\n".join(map(_escaped, lines)))


class JsonFormatter(logging.Formatter):
    """One object for each record, in ASCII, with any `fields` that the record has."""

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        texts = {name: without_tokens(it) for name, it in fields.items() if isinstance(it, str)}
        return json.dumps(fields | texts)


def log_to_stderr(*, as_json: bool) -> None:
    """Sends all logs, warnings and uncaught errors to stderr, for a process that only serves."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # Python would print these itself, unescaped.
    sys.excepthook = lambda _, error, __: _log_uncaught(error)
    threading.excepthook = sys.unraisablehook = _log_report


def _log_report(report: Any) -> None:
    _log_uncaught(report.exc_value)


def _log_uncaught(error: BaseException | None) -> None:
    logging.getLogger(__name__).error("an error was not handled", exc_info=error)


def _escaped(line: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
