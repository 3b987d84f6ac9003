"""What an app tells the database about its tasks and periodic jobs."""

import json
import logging
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from pg_relay.tasks.requests import Register
from pg_relay.tasks.sending import as_duration
from pg_relay.tasks.task import Declarations

log = logging.getLogger("pg_relay")

_DURATIONS = ("retry_delay", "timeout", "rate_period", "jitter", "max_lateness")


def declaration(app: Declarations, only: Collection[str] | None = None) -> Register:
    """Raises TypeError for a task whose signature is unfit."""
    channels, jobs = {}, {}
    for name in app.tasks if only is None else only:
        task = app.tasks[name]
        required = task.signature.required
        roles = {"senders": app.senders, "workers": app.workers, "owner": app.owner}
        channels[name] = _for_sql({**roles, **task.channel_options})
        if name in app.schedules:
            if required:
                raise TypeError(f'task "{name}" is periodic, so "{required[0]}" needs a default')
            # A job takes its retries and timeout from its channel, but not its failure channel.
            jobs[name] = _for_sql(app.schedules[name] | {"on_failure": channels[name].get("on_failure")})
    return Register(
        json.dumps({"app": app.name, "is_whole": only is None, "channels": channels, "jobs": jobs})
    )


def warn_of_others(channels: Collection[str]) -> None:
    for name in channels:
        log.warning(
            "a task's channel belongs to another role, and keeps options that differ from the code's",
            extra={"fields": {"channel": name}},
        )


def _for_sql(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "max_retries" if name == "retries" else name: _interval(value) if name in _DURATIONS else value
        for name, value in options.items()
        if value is not None
    }


def _interval(value: float | timedelta) -> str:
    return f"{as_duration(value).total_seconds():f} seconds"
