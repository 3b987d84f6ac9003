"""Log lines: a fixed message, then named fields. Values are quoted, so users' text cannot forge a line."""

import json
import logging


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        pairs = [f"{name}={json.dumps(value)}" for name, value in fields.items() if value is not None]
        return " ".join([self.formatTime(record), record.levelname, record.getMessage(), *pairs])


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("pg_relay").setLevel(level.upper())
