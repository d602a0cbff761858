"""A service's log, as lines of text or of JSON."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from enum import StrEnum
from types import MappingProxyType

from protofed.names import printable

_fields: ContextVar[Mapping[str, object]] = ContextVar("fields", default=MappingProxyType({}))


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@contextmanager
def about(**fields: object) -> Iterator[None]:
    """Add these fields to every JSON line that is logged within the block."""
    before = _fields.get()
    _fields.set({**before, **fields})
    try:
        yield
    finally:
        _fields.set(before)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields.get(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(form: LogFormat = LogFormat.TEXT) -> None:
    """Log to standard error: protofed's own lines from INFO, and libraries' from WARNING."""
    handler = logging.StreamHandler()
    text = _TextFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    handler.setFormatter(_JsonFormatter() if form is LogFormat.JSON else text)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("cloud_service", "edge_service", "protofed"):
        logging.getLogger(package).setLevel(logging.INFO)
