"""The leases of runs on other servers. This server cannot see their backends, so Processors look and tell.

`lease.remote` is a RemoteBackend as JSON, with the facts of its Sightings added. Until one of those gives a
`fate`, the lease counts as having a live session.
"""

import json
from collections.abc import Sequence

from pg_relay_server.dispatch.protocol import Lookup, RemoteBackend, Sighting, Target
from pg_relay_server.dispatch.store.statement import Statement, as_json
from pg_relay_server.dispatch.wire import read

_LOCKED = "ARRAY(SELECT run_id FROM pgrelay.lease WHERE run_id = ANY ($1) FOR UPDATE SKIP LOCKED)"

# The other server commits next, so a crash here must not forget this, even under synchronous_commit = off.
_ATTACH = Statement(
    f"""
    UPDATE pgrelay.lease SET remote = $2 -> run_id::text
    WHERE run_id = ANY ({_LOCKED}) AND claimer_pid = pg_backend_pid() AND ending IS NULL
      AND remote -> 'fate' IS NULL
    RETURNING run_id, CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END
    """,
    *("bigint[]", "jsonb"),
)

_NOTE = Statement(
    f"""
    UPDATE pgrelay.lease SET remote = jsonb_strip_nulls(remote || $3)
    WHERE run_id = ANY ({_LOCKED}) AND pgrelay._may_run_remotely(lease)
      AND (remote -> 'started_us')::bigint = $2 AND remote ->> 'xact_id' IS NOT DISTINCT FROM $4
      AND remote <> jsonb_strip_nulls(remote || $3)
    """,
    *("bigint[]", "bigint", "jsonb", "text"),
)

# Every Processor looks for the backends of lost runs. A run's own also watches it, from its first second on.
# A backend is ended only if all the runs that name it are to end, as it may have gone on to the next. And
# never by a restored copy, whose leases name the original's backends.
_TO_LOOK_UP = Statement(
    """
    WITH open AS MATERIALIZED (
        SELECT l.run_id, l.remote, l.ending, l.processor_id, l.launched_at, l AS lease,
               bool_and(l.ending IS NOT NULL) OVER (
                   PARTITION BY l.remote -> 'server', l.remote -> 'pid', l.remote -> 'started_us') AS all_end
        FROM pgrelay._leases_here() AS l WHERE pgrelay._may_run_remotely(l) AND l.outcome IS NULL)
    SELECT o.run_id, o.remote::text, s.dsn, s.registered_by, is_lost,
           CASE WHEN o.all_end THEN pgrelay._made_here(o.lease) ELSE false END AS must_end
    FROM open AS o LEFT JOIN pgrelay._server AS s ON s.name = o.remote ->> 'server',
    LATERAL (SELECT o.ending IS NOT NULL
                    OR NOT pgrelay._alive((o.lease).claimer_pid, (o.lease).claimer_started_at)) AS c (is_lost)
    WHERE is_lost OR (o.processor_id = $1 AND o.launched_at < clock_timestamp() - interval '0.5 seconds')
    """,
    "uuid",
)


def attach(backends: dict[int, RemoteBackend]) -> list[int]:
    """By run. Returns the runs whose leases now name their backends."""
    fields = {run_id: backend._asdict() for run_id, backend in backends.items()}
    return _ATTACH.column(list(backends), as_json(fields)) if backends else []


def note(sightings: Sequence[Sighting]) -> None:
    for run_id, backend, facts in sightings:
        _NOTE([run_id], backend.started_us, as_json(facts), backend.xact_id)


def lookups(processor_id: str) -> list[Lookup]:
    return [
        read(
            Lookup,
            record,
            backend=read(RemoteBackend, json.loads(record["remote"])),
            target=record["dsn"] and read(Target, record),
        )
        for record in _TO_LOOK_UP(processor_id)
    ]
