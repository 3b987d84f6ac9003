"""Log lines: a fixed message, then named fields. Values are quoted, so users' text cannot forge a line."""

import json
import logging
from datetime import datetime


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = [f"{name}={json.dumps(value)}" for name, value in _fields(record).items()]
        return " ".join([_time(record), record.levelname, record.getMessage(), *pairs])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record))


FORMATS: dict[str, type[logging.Formatter]] = {"text": TextFormatter, "json": JsonFormatter}


def configure(level: str, log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[log_format]())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("pg_relay").setLevel(level.upper())


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in getattr(record, "fields", {}).items() if value is not None}
