"""Logging in to a registered server. Nothing of ours is installed there, and it may be PostgreSQL 13."""

import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from pg_relay.dsn import Parameters, of_server
from pg_relay.failure import Failure
from pg_relay.processor.postgres.allowance import SPARE, Allowance
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    SESSION_IDLE_SECONDS,
    SETTINGS,
    Refused,
    Server,
    Unreachable,
    connect_to,
    optional_settings,
    settings_for,
)
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay_server.dispatch.protocol import RemoteBackend, SessionKind, Target

# A login that fails after this long has timed out. For as long again as it took, others fail at once:
# otherwise 1,000 jobs that are due on a silent server would take twenty minutes to say so.
_SILENCE_SECONDS = 1.9
# After a login has found this many connections to spare, those within this time do not count again.
# Counting costs a new backend 0.7 ms, a tenth of a login.
_PLENTY, _PLENTY_SECONDS = 50, 0.1

# pg_control_checkpoint() has a promoted server's timeline only after its next checkpoint.
_HISTORY = """
    SELECT pg_catalog.format('%s/%s', system_identifier,
                             pg_catalog.left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8))
    FROM pg_catalog.pg_control_system()"""
_MAY_BECOME = "SELECT pg_catalog.pg_has_role($1::name, session_user, 'MEMBER')"

# A remote session's `pid`, by which polls name it. The real one could also be that of a backend here.
_handles = count(-1, -1)


class RemoteServer:
    """One registration of a server, and this process's connections to it."""

    def __init__(self, name: str, target: Target, secrets: Mapping[str, str]) -> None:
        self.name, self.target, self._secrets = name, target, secrets
        self.home: Server | None = None
        """pg_relay's own server."""
        self.sessions = Allowance[Session]()
        self._silence, self._silent_until = "", 0.0
        self._spare, self._count_at = 0, 0.0
        self._learnt: dict[float, tuple[str, dict[str, str]]] = {}
        """The answer of `_learn`, by the server's start time, so that it is asked again after a restart."""

    async def open_session(self, kind: SessionKind, *, urgent: bool) -> Session:
        """Raises Unreachable or Refused, as Server.open_session() does."""
        return await self.sessions.open(lambda: self.log_in(kind, "pg_relay session"), urgent=urgent)

    async def log_in(self, kind: SessionKind, name: str) -> tuple[Session, int]:
        """Returns the session, and how many more the server can spare."""
        began = time.monotonic()
        if began < self._silent_until:
            raise Unreachable(self._silence)
        settings = SETTINGS | {"idle_in_transaction_session_timeout": f"{SESSION_IDLE_SECONDS}s"}
        spare = SPARE if began >= self._count_at else "NULL"
        try:
            session, identity = await connect_to(
                self._parameters(kind), settings_for(kind, settings), name, spare=spare
            )
        except Unreachable as error:
            if (seconds := time.monotonic() - began) > _SILENCE_SECONDS and "timeout expired" in str(error):
                self._silence, self._silent_until = str(error), time.monotonic() + seconds
            raise
        try:
            if identity["standby"]:
                raise Unreachable("it is a standby")
            if self.home and identity["server"] == self.home.started:
                await self._check_own_server(session)
            if identity["server"] not in self._learnt:
                self._learnt = {identity["server"]: await _learn(session, identity["server"])}
            history, later_settings = self._learnt[identity["server"]]
        except BaseException as error:
            session.close()
            if isinstance(error, ConnectionLost | SqlError):
                raise Unreachable(str(error)) from None
            raise
        session.remote = RemoteBackend(
            self.name, identity["user"], session.pid, session.started_us, history, database=kind.database
        )
        session.kind, session.pid = kind, next(_handles)
        session.settings_of_runs = settings_for(kind, later_settings)
        if identity["synchronous_commit"] == "off":  # A crash there would undo runs that are audited as ok.
            session.settings_of_runs["synchronous_commit"] = "local"
        if identity["spare"] is not None:
            self._spare = identity["spare"]
            self._count_at = began + _PLENTY_SECONDS if self._spare >= _PLENTY else 0
        return session, self._spare

    def _parameters(self, kind: SessionKind) -> Parameters:
        try:
            return of_server(self.target.dsn, self._secrets, kind.database)
        except Failure as failure:
            raise Refused(f"{failure.message}. {failure.hint}") from None

    async def _check_own_server(self, session: Session) -> None:
        """Our password file has the roles of p_login jobs, which not every admin may act as."""
        admin = self.target.registered_by
        if (await within(ANSWER_SECONDS, session, _MAY_BECOME, admin)).value != b"t":
            raise Refused(
                f'it is pg_relay\'s own server, and "{admin}", who registered it, is not a member of the '
                "DSN's role"
            )


async def _learn(session: Session, started: float) -> tuple[str, dict[str, str]]:
    """The server's history, and the settings that could not be sent before its version was known."""
    history = f"started {started}"  # Where a provider withholds those functions, a restart is a new history.
    with suppress(SqlError):
        history = ((await within(ANSWER_SECONDS, session, _HISTORY)).value or b"").decode()
    settings = await optional_settings(session)
    if session.info.server_version >= 140000:
        settings["idle_session_timeout"] = f"{SESSION_IDLE_SECONDS}s"
    await within(ANSWER_SECONDS, session, "RESET ALL")
    return history, settings
