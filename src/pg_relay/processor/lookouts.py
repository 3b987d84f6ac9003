"""Looking on other servers for the backends that leases name: what they wait for, and how their runs ended.

A poll's answer says what to look up, and a later poll carries what was seen. Each server has one lookout,
with a connection of its own, so a silent server holds up nothing else.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Refused, Unreachable
from pg_relay.processor.postgres.remote import RemoteServer
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay_server.dispatch.policy.remote import Restart, fate_of
from pg_relay_server.dispatch.protocol import Lookup, SessionKind, Sighting

# While a run lasts its backend is looked up every second, so its lookout stays connected.
_IDLE_SECONDS = 2.5

# Only the role that logged in may see and end its backends, whatever role its sessions start as.
_PREPARE = """SELECT pg_catalog.set_config('role', 'none', false),
                     pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', false)"""
# Of the backends $1, those that exist, by run. A start time that is hidden counts as a match.
# `blocker` is at the head of the chain of locks, and is spelt as by pgrelay._spell_backend(), which
# is not installed there.
_BACKENDS = """
    SELECT json_object_agg(b.run_id, json_build_object(
        'wait_event', a.wait_event, 'wait_event_type', a.wait_event_type, 'blocked_by', waits.pids,
        'blocker', (
            WITH RECURSIVE chain (pid, depth) AS (
                SELECT waits.pids[1], 1
                UNION ALL
                SELECT (pg_blocking_pids(pid))[1], depth + 1 FROM chain WHERE pid > 0 AND depth < 20)
            SELECT CASE WHEN c.pid = 0 THEN 'a prepared transaction' ELSE format('pid %s', c.pid) || coalesce(
                ' (' || nullif(concat_ws(', ', 'role "' || o.usename || '"', o.state), '') || ')', '') END
            FROM chain AS c LEFT JOIN pg_stat_activity AS o ON o.pid = c.pid
            WHERE c.pid IS NOT NULL ORDER BY c.depth DESC LIMIT 1)))
    FROM json_to_recordset($1) AS b (run_id bigint, pid integer, started_us bigint, role name)
    JOIN pg_stat_activity AS a ON a.pid = b.pid AND a.usename = b.role
        AND coalesce((extract(epoch FROM a.backend_start)::numeric * 1000000)::bigint = b.started_us, true),
    LATERAL (SELECT CASE WHEN a.wait_event_type = 'Lock' THEN nullif(
        ARRAY(SELECT DISTINCT unnest(pg_blocking_pids(a.pid)) ORDER BY 1), '{}') END) AS waits (pids)"""
_END = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = $1 AND (extract(epoch FROM backend_start)::numeric * 1000000)::bigint = $2"""
# pg_xact_status() raises for an id that has yet to be handed out, as after a crash.
_STATUS = """
    SELECT json_build_array(
        CASE WHEN $1::xid8 < pg_snapshot_xmax(pg_current_snapshot()) THEN pg_xact_status($1::xid8)
             ELSE 'aborted' END,
        (extract(epoch FROM stats_reset)::numeric * 1000000)::bigint)
    FROM pg_stat_archiver"""
# The fields of a Restart. No row if the latest checkpoint is not the one with which the server last started.
_RESTART = """
    SELECT json_build_array(
        (extract(epoch FROM checkpoint_time)::numeric * 1000000)::bigint,
        split_part(next_xid, ':', 1)::bigint * 4294967296 + split_part(next_xid, ':', 2)::bigint)
    FROM pg_control_checkpoint(), pg_stat_archiver
    WHERE redo_lsn = checkpoint_lsn AND oldest_active_xid = '0'
      AND pg_postmaster_start_time() <= stats_reset"""


class Lookouts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._asked: dict[RemoteServer, asyncio.Queue[list[Lookup]]] = {}

    def ask(self, lookups: Sequence[Lookup]) -> None:
        by_server: defaultdict[RemoteServer, list[Lookup]] = defaultdict(list)
        for lookup in lookups:
            if lookup.target:
                by_server[self._context.remote(lookup.backend.server, lookup.target)].append(lookup)
            else:  # Its server has been dropped.
                self._tell(lookup, self._out_of_sight(lookup))
        for server, asked in by_server.items():
            if server not in self._asked:
                self._asked[server] = asyncio.Queue(1)
                self._context.spawn(self._serve(server))
            if self._asked[server].full():
                self._asked[server].get_nowait()
            self._asked[server].put_nowait(asked)

    async def _serve(self, server: RemoteServer) -> None:
        session: Session | None = None
        try:
            while lookups := await self._next_for(server):
                try:
                    if session is None or session.closed:
                        session = await _log_in(server, lookups)
                        await within(ANSWER_SECONDS, session, _PREPARE)
                    await self._look(session, lookups)
                except (Unreachable, Refused, ConnectionLost, SqlError) as error:
                    if session:
                        session.close()
                    self._context.complain(f'cannot look for runs on server "{server.name}"', str(error))
                    for lookup in lookups:
                        self._tell(lookup, {"trouble": str(error)} if lookup.is_lost else {})
        finally:
            del self._asked[server]
            if session:
                session.close()

    async def _next_for(self, server: RemoteServer) -> list[Lookup]:
        with suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(self._asked[server].get(), _IDLE_SECONDS)
        return []

    async def _look(self, session: Session, lookups: list[Lookup]) -> None:
        """A transaction's status is final only once its backend has gone, so that is looked for first."""
        assert session.remote
        backends = [{"run_id": lookup.run_id} | lookup.backend._asdict() for lookup in lookups]
        present = await _value(session, _BACKENDS, json.dumps(backends)) or {}
        for lookup in lookups:
            backend, activity = lookup.backend, present.get(str(lookup.run_id))
            if backend.history != session.remote.history:
                self._tell(lookup, self._out_of_sight(lookup))
            elif activity is None:
                self._tell(lookup, {"fate": await _fate(session, lookup), "trouble": None})
            else:
                if lookup.must_end:
                    await within(ANSWER_SECONDS, session, _END, str(backend.pid), str(backend.started_us))
                if lookup.is_lost and not activity["blocker"]:  # It may be dying. Keep what it waited for.
                    activity = {}
                self._tell(lookup, activity | {"trouble": None})

    @staticmethod
    def _out_of_sight(lookup: Lookup) -> dict[str, Any]:
        """The name no longer leads to the run's server. A run that still has its connection goes on."""
        return {"fate": "unknown" if lookup.backend.xact_id else "ended"} if lookup.is_lost else {}

    def _tell(self, lookup: Lookup, facts: dict[str, Any]) -> None:
        """Only a fate is worth a poll of its own."""
        if facts:
            self._context.outbox.sightings.append(Sighting(lookup.run_id, lookup.backend, facts))
        if facts.get("fate"):
            self._context.want_recovery()


async def _log_in(server: RemoteServer, lookups: list[Lookup]) -> Session:
    """Any database will do. Jobs with p_database can run even if the DSN's own does not admit the role."""
    database = next((each.backend.database for each in lookups if each.backend.database), None)
    try:
        return (await server.log_in(SessionKind(), "pg_relay lookout"))[0]
    except Unreachable:
        if database is None:
            raise
    return (await server.log_in(SessionKind(database=database), "pg_relay lookout"))[0]


async def _fate(session: Session, lookup: Lookup) -> str | None:
    backend = lookup.backend
    if backend.xact_id is None:
        return "ended"
    status, stats_reset_us = await _value(session, _STATUS, backend.xact_id)
    may_have_crashed, restart = (stats_reset_us or 0) > backend.started_us, None
    if may_have_crashed:
        with suppress(SqlError):  # A provider may withhold the function.
            restart = (found := await _value(session, _RESTART)) and Restart(*found)
    return fate_of(backend, status, may_have_crashed, restart)


async def _value(session: Session, sql: str, *arguments: str) -> Any:
    return json.loads((await within(ANSWER_SECONDS, session, sql, *arguments)).value or b"null")
