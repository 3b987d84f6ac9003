"""What a Django project's worker serves, and how it logs in."""

import logging
from collections.abc import Collection, Iterable

from django.db import connection
from django.utils.module_loading import autodiscover_modules
from psycopg import pq
from psycopg.conninfo import make_conninfo

from pg_relay.django import backend
from pg_relay.django.application import app
from pg_relay.django.channels import DEFAULT_QUEUE, Channel
from pg_relay.django.framework import task_backends

log = logging.getLogger("pg_relay")


def backends() -> list[backend.Backend]:
    return [each for each in task_backends.all() if isinstance(each, backend.Backend)]


def declare_tasks() -> None:
    """Those of each installed app's tasks.py, and of whatever else has been imported."""
    autodiscover_modules("tasks")
    for task in list(backend.defined.values()):
        if isinstance(its_backend := task.get_backend(), backend.Backend):
            its_backend.declare(task)


def choose(queues: Collection[str], channels: Iterable[str]) -> list[str]:
    """Those of the channels that are in one of the queues, or in any if none is named, and are our tasks'."""
    chosen = []
    for name in channels:
        channel = Channel.named(name)
        is_wanted = not queues or (channel.queue if channel else DEFAULT_QUEUE) in queues
        if is_wanted and (name in app.handlers or (channel and _adopt(channel))):
            chosen.append(name)
    return chosen


def _adopt(channel: Channel) -> bool:
    """A sender has made this channel, for another priority or queue, or for a task outside tasks.py."""
    try:
        task = channel.defined_task()
        ours = [each for each in backends() if not each.queues or channel.queue in each.queues]
        if task is None or not ours:
            return False
        its_backend = next((each for each in ours if each.alias == task.backend), ours[0])
        its_backend.declare(
            task.using(priority=channel.priority, queue_name=channel.queue, backend=its_backend.alias)
        )
    except Exception:
        log.exception("cannot load a task", extra={"fields": {"channel": channel.name}})
        return False
    return True


def default_dsn() -> str:
    """The default database, as the role that the ORM acts as."""
    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    parameters = {
        name: value for name, value in connection.get_connection_params().items() if name in keywords
    }
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}"
    return make_conninfo(**parameters)
