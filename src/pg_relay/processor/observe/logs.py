"""Log lines: a fixed message, then named fields. Values are quoted, so users' text cannot forge a line."""

import json
import logging
from datetime import datetime


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return " ".join([_time(record), record.levelname, record.getMessage(), *_pairs(record)])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record))


FORMATS: dict[str, type[logging.Formatter]] = {"text": TextFormatter, "json": JsonFormatter}


DEFAULT_LEVEL = "info"


def configure(level: str, log_format: str = "text") -> None:
    logging.basicConfig(handlers=[_handler(log_format)])
    logging.captureWarnings(True)
    logging.getLogger("pg_relay").setLevel(level.upper())


def configure_beside_app(level: str | None, log_format: str) -> None:
    """After the app's import. If that has set up logging, our records go its way, at its level."""
    ours = logging.getLogger("pg_relay")
    is_set_up = ours.hasHandlers()
    if not is_set_up:
        logging.basicConfig(handlers=[_handler(log_format)])
        logging.captureWarnings(True)
    if level or not (is_set_up or ours.level):
        ours.setLevel((level or DEFAULT_LEVEL).upper())
    for logger in ours, ours.getChild("tasks"):
        logger.disabled = False  # dictConfig() disables whichever loggers happened to be made before it.
        if is_set_up:
            logger.addFilter(_spell_fields)


def configure_alone(logger: logging.Logger, level: str | None, log_format: str) -> None:
    """For a process that will fork the app's, and so must leave the root logger to it."""
    logger.addHandler(_handler(log_format))
    logger.setLevel((level or DEFAULT_LEVEL).upper())
    logger.propagate = logger.disabled = False


def _handler(log_format: str) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[log_format]())
    return handler


def _spell_fields(record: logging.LogRecord) -> bool:
    """An app's formatter knows nothing of our fields, so they join the message."""
    if not record.args and (pairs := _pairs(record)):
        record.msg, record.args = f"{record.msg} %s", (" ".join(pairs),)
    return True


def _pairs(record: logging.LogRecord) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in _fields(record).items()]


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in getattr(record, "fields", {}).items() if value is not None}
