"""Finding what keeps jobs from running. Each check reads, and yields findings that carry their own fix."""

from collections.abc import Callable, Iterator

from pg_relay.client import state
from pg_relay.client.database import Database, connect
from pg_relay.doctor import (
    channels,
    connections,
    grants,
    installation,
    jobs,
    nodes,
    pg_cron,
    problems,
    processors,
    roles,
    servers,
)
from pg_relay.doctor.finding import Finding, ok, problem
from pg_relay.failure import Failure

Check = Callable[[Database], Iterator[Finding]]

# Each of these is needed by all that follow.
_FOUNDATIONS: dict[str, Check] = {
    "server": installation.server,
    "plpython3u": installation.plpython,
    "installed": installation.parts,
}
_CHECKS: dict[str, Check] = {
    "engine": installation.engine,
    "autovacuum": installation.autovacuum,
    "roles": roles.built_in,
    "grants": grants.unchanged,
    "backups": grants.for_backups,
    "pg_cron": pg_cron.differences,
}
# On a standby nothing runs, and that is as it should be.
_ON_A_PRIMARY: dict[str, Check] = {
    "processors": processors.live,
    "connections": connections.fit,
    "problems": problems.listed,
    "nodes": nodes.in_contact,
    "zones": processors.zones,
    "job_roles": roles.of_jobs,
    "servers": servers.reachable,
    "specs": jobs.unreadable,
    "warnings": jobs.warned,
    "channels": jobs.paused_channels,
    "retries": channels.without_retries,
}


def examine(dsn: str | None) -> Iterator[Finding]:
    try:
        with connect(dsn) as db:
            yield ok("connection", f'Connected to database "{db.name}" at {db.address} as "{db.role}".')
            for name, check in _FOUNDATIONS.items():
                findings = _run(name, check, db)
                yield from findings
                if any(finding.level == "problem" for finding in findings):
                    return
            for name, check in (_CHECKS if state.session(db)["standby"] else _CHECKS | _ON_A_PRIMARY).items():
                yield from _run(name, check, db)
    except Failure as failure:
        yield _failed("connection", failure.message, failure)


def _run(name: str, check: Check, db: Database) -> list[Finding]:
    try:
        return list(check(db))
    except Failure as failure:
        return [_failed(name, f'the check "{name}" could not be made: {failure.message}', failure)]


def _failed(name: str, message: str, failure: Failure) -> Finding:
    fix = failure.hint or "Look in the server's log for the cause, then run pg_relay doctor again."
    return problem(name, message[0].upper() + message[1:], fix)
