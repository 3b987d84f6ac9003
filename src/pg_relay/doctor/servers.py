"""Registered servers: logging in to each as a Processor would, with this command's passwords."""

import asyncio
import os
from collections.abc import Iterator

from pg_relay.client.database import Database, Row
from pg_relay.doctor.finding import Finding, ok, problem, warning
from pg_relay.processor.executors.webhook.secrets import from_environment
from pg_relay.processor.postgres.connecting import Refused, Unreachable
from pg_relay.processor.postgres.remote import RemoteServer
from pg_relay_server.dispatch.protocol import SessionKind, Target

_FIX = (
    "Run pg_relay doctor where a Processor runs, with its password file and its PG_RELAY_SECRET_ variables."
)


def reachable(db: Database) -> Iterator[Finding]:
    """All at once, so that silent servers cost one timeout together."""

    async def try_all(servers: list[Row]) -> list[Finding]:
        return await asyncio.gather(*map(_try, servers))

    if servers := db.rows("SELECT * FROM pgrelay.servers ORDER BY name"):
        yield from asyncio.run(try_all(servers))


async def _try(server: Row) -> Finding:
    name, target = server["name"], Target(server["dsn"], server["registered_by"])
    if target.dsn is None:
        return warning("servers", f'Server "{name}" was not tried: only admins see its DSN.', _FIX)
    try:
        remote = RemoteServer(name, target, from_environment(os.environ))
        session, _ = await remote.log_in(SessionKind(), "pg_relay doctor")
    except (Unreachable, Refused) as error:
        fix = f"Check that server, its firewall, its pg_hba.conf and its DSN. {_FIX}"
        return problem("servers", f'Cannot connect to server "{name}": {str(error).rstrip(".")}.', fix)
    info, is_encrypted = session.info, session.connection.pgconn.ssl_in_use
    said = f'Server "{name}" is PostgreSQL {info.server_version // 10000}, and admits "{info.user}"'
    is_local = info.host.startswith("/") or info.hostaddr in ("127.0.0.1", "::1")
    session.close()
    if is_encrypted or is_local:
        return ok("servers", f"{said}{' over TLS' if is_encrypted else ''}.")
    return warning("servers", f"{said} without TLS.", "Add sslmode=verify-full to its DSN.")
