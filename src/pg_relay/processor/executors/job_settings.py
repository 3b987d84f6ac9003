"""The settings under which a job's own SQL runs."""

import json
import time
from functools import lru_cache
from weakref import WeakKeyDictionary

from pg_relay.processor.postgres.connecting import without_our_schema
from pg_relay.processor.postgres.session import Query, Session, literal
from pg_relay_server.dispatch.protocol import Run

# How soon a change to a role's lock_timeout reaches its jobs. Until then they are spared a query each.
_REREAD_SECONDS = 2
# Of equal keys the last counts: what a role has in this database outranks what it has in all.
_LOCK_TIMEOUTS = """
    SELECT json_object_agg(pg_get_userbyid(s.setrole), split_part(setting, '=', 2) ORDER BY s.setdatabase)
    FROM pg_catalog.pg_db_role_setting AS s, unnest(s.setconfig) AS setting
    WHERE starts_with(setting, 'lock_timeout=') AND (s.setdatabase = 0::oid OR s.setdatabase IN (
        SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))"""

_lock_timeouts: WeakKeyDictionary[Session, tuple[float, dict[str, str]]] = WeakKeyDictionary()


async def chosen(run: Run, session: Session) -> dict[str, str]:
    """In the order in which they must be applied."""
    settings, lock_timeout = dict(session.settings_of_runs), session.hidden_lock_timeout
    if run.run_as and not run.login:
        # The role goes first, so that it is that role's right to each setting that counts.
        settings["role"] = run.run_as
        lock_timeout = (await _lock_timeouts_by_role(session)).get(run.run_as, lock_timeout)
    if lock_timeout is not None:
        settings["lock_timeout"] = lock_timeout
    if (run.run_as or run.database) and not run.server:
        settings["search_path"] = without_our_schema(session.search_path, run.run_as or "pgrelay")
    settings["application_name"] = f"pg_relay job {run.job_name}"
    for name, value in (run.settings or {}).items():
        settings[name] = value if isinstance(value, str) else json.dumps(value)
    return settings


async def _lock_timeouts_by_role(session: Session) -> dict[str, str]:
    """Switching to a role applies none of its defaults."""
    if session not in _lock_timeouts or time.monotonic() > _lock_timeouts[session][0]:
        found = json.loads((await session.call(_LOCK_TIMEOUTS)).value or b"{}")
        _lock_timeouts[session] = time.monotonic() + _REREAD_SECONDS, found
    return _lock_timeouts[session][1]


def facts(run: Run) -> dict[str, str]:
    """The settings from which a run can learn about itself."""
    window = {"pgrelay.window_ends_at": run.window_ends_at} if run.window_ends_at else {}
    return (
        window
        | {
            "pgrelay.job_name": run.job_name or "",
            "pgrelay.run_id": str(run.run_id),
            "pgrelay.scheduled_for": run.scheduled_for,
        }
        | run.period_settings
        | (run.step_settings or {})
    )


def applying(settings: dict[str, str]) -> Query:
    return _setting(tuple(settings)), list(settings.values())


def as_calls(settings: dict[str, str]) -> list[str]:
    """For a script, which can have no arguments."""
    return [
        f"pg_catalog.set_config({literal(name)}, {literal(value)}, false)" for name, value in settings.items()
    ]


@lru_cache
def _setting(names: tuple[str, ...]) -> str:
    calls = (f"pg_catalog.set_config({literal(name)}, ${n}, false)" for n, name in enumerate(names, 1))
    return "SELECT " + ", ".join(calls)


async def apply(session: Session, settings: dict[str, str]) -> None:
    sql, arguments = applying(settings)
    await session.call(sql, *arguments)
