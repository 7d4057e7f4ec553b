"""Structured logging for Cloud Logging: one JSON object per line, without tokens or message text."""

import json
import logging
import sys
import traceback


class JsonFormatter(logging.Formatter):
    """A formatter that adds the fields passed as `extra={"log_fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {"severity": record.levelname, "message": record.getMessage(), "logger": record.name}
        if record.exc_info and (error := record.exc_info[1]):
            # Error Reporting needs the frames and the type. The message may contain user text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            entry["stack_trace"] = f"Traceback (most recent call last):\n{frames}{type(error).__name__}"
        return json.dumps(entry | getattr(record, "log_fields", {}))


def configure_json_logging() -> None:
    """Log JSON to stdout. Libraries log from WARNING up: lower levels may contain addresses and rows."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # The pool logs a failure to close a dead connection, whose loss is already logged.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    for package in ("bellwire", "bellwire_functions"):
        logging.getLogger(package).setLevel(logging.INFO)
