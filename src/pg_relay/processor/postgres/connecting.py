"""Opening the control connection and sessions, and refusing servers that the guarantees do not hold on."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from pg_relay.connection import CannotConnect, connect_async
from pg_relay.dsn import as_other_role, names_a_role, pinned_to, resolve
from pg_relay.failure import Failure
from pg_relay.processor.postgres.allowance import MOST_BORROWED, SPARE, Allowance, Crowded
from pg_relay.processor.postgres.allowance import Unreachable as Unreachable
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay_server.dispatch.protocol import POOLED, SessionKind

ANSWER_SECONDS = 15
# A frozen or cut-off Processor stops talking, and these make its backends go away.
CONTROL_IDLE_SECONDS = 10
SESSION_IDLE_SECONDS = 20

_IDLE_TIMEOUTS = ("idle_session_timeout", "idle_in_transaction_session_timeout")
_CHANGED = "the server has restarted or changed"

# Sent at start-up, where they outrank the DBA's defaults and survive RESET ALL.
SETTINGS = {
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "exit_on_error": "off",
    "client_min_messages": "notice",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
    # Keepalives are not sent while an answer is unacknowledged.
    "tcp_user_timeout": "20s",
}
# Those that a job with p_role_defaults goes without.
_ROLES_CHOICE = ("default_transaction_isolation", "statement_timeout", "transaction_timeout")

_CONTROL_NAME = "pg_relay"
# Processors meet a burst at the same moment, so each takes only its share of the spare connections, and of
# the logins that may be in progress. It holds back those that it may have to borrow. More than four count
# as four, or a Processor in each of many databases would hold back most of the server.
_SHARE = f"""(
    SELECT ({SPARE} OPERATOR(pg_catalog./) least(greatest(pg_catalog.count(*), 1), 4))
           OPERATOR(pg_catalog.-) {MOST_BORROWED}
    FROM pg_catalog.pg_stat_get_activity(NULL)
    WHERE application_name OPERATOR(pg_catalog.=) '{_CONTROL_NAME}'
      AND pg_catalog.pg_get_userbyid(usesysid) OPERATOR(pg_catalog.=) 'pgrelay')"""

# It runs with the role's own search_path, where others may be able to define a better-matching operator.
# A default such as ALTER ROLE ... SET role would hide the backend's own start time, so it is set aside.
_IDENTITY = """
    SELECT pg_catalog.json_build_object(
        'pid', pid, 'user', session_user, 'database', pg_catalog.current_database(),
        'started_us', pg_catalog.numeric_mul(extract(epoch FROM backend_start)::numeric, 1000000)::bigint,
        'server', extract(epoch FROM pg_catalog.pg_postmaster_start_time()), 'database_oid', datid,
        'standby', pg_catalog.pg_is_in_recovery(), 'search_path', pg_catalog.current_setting('search_path'),
        'lock_timeout', pg_catalog.current_setting('lock_timeout'), 'spare', {spare},
        'synchronous_commit', pg_catalog.current_setting('synchronous_commit'),
        'read_only', pg_catalog.current_setting('default_transaction_read_only')::boolean)
    FROM pg_catalog.pg_stat_get_activity(CASE
        WHEN pg_catalog.set_config('role', 'none', true) IS NOT NULL THEN pg_catalog.pg_backend_pid() END)
"""
_INSTALLED = "SELECT true FROM pg_catalog.pg_proc WHERE proname OPERATOR(pg_catalog.=) '_register_processor'"


class Login(NamedTuple):
    """How a control connection is made."""

    application_name: str
    role: str | None
    """The one role that it may log in as, which is then the default."""
    idle_seconds: int
    """How long it may be silent before the server takes it for dead. 0 is for ever."""


PROCESSOR_LOGIN = Login(_CONTROL_NAME, "pgrelay", CONTROL_IDLE_SECONDS)


class Refused(Exception):
    """Trying again will not help."""


@lru_cache
def without_our_schema(search_path: str, role: str) -> str:
    """Role and schema are both named pgrelay, so for that role "$user" would find our tables too."""
    ours = {"pgrelay", "$user"} if role == "pgrelay" else {"pgrelay"}
    names = re.findall(r'"(?:[^"]|"")*"|[^\s,]+', search_path)
    return ", ".join(name for name in names if (name[1:-1] if name[0] == '"' else name.lower()) not in ours)


def with_settings(parameters: dict[str, Any], settings: dict[str, str]) -> dict[str, Any]:
    options = [parameters.get("options", "")]
    options += ["-c " + re.sub(r"([\\\s])", r"\\\1", f"{key}={value}") for key, value in settings.items()]
    return parameters | {"options": " ".join(options).strip()}


def settings_for(kind: SessionKind, settings: dict[str, str]) -> dict[str, str]:
    left_out = _ROLES_CHOICE if kind.role_defaults else ()
    return {name: value for name, value in settings.items() if name not in left_out}


async def connect_to(
    parameters: dict[str, Any], settings: dict[str, str], name: str, *, spare: str = _SHARE
) -> tuple[Session, dict[str, Any]]:
    """`spare` is SQL for that field of the identity, which is how many more connections it may open."""
    try:
        connection = await connect_async(
            with_settings(parameters, settings) | {"application_name": name}, name
        )
    except CannotConnect as failure:
        # A failed connection has no SQLSTATE. These words are PgBouncer's, which it never translates.
        if "unsupported startup parameter" in failure.reason:
            raise _pooler() from None
        raise Unreachable(failure.reason) from None
    session, query = Session(connection), _IDENTITY.format(spare=spare)
    try:
        identity: dict[str, Any] = json.loads((await within(ANSWER_SECONDS, session, query)).value or b"")
    except (ConnectionLost, SqlError) as error:
        session.close()
        raise Unreachable(str(error)) from None
    if identity["pid"] != session.pid:
        session.close()
        raise _pooler()
    session.started_us = identity["started_us"]
    return session, identity


def _pooler() -> Refused:
    return Refused(
        "this connection goes through a pooler such as PgBouncer, where a backend outlives its client and a "
        "dead Processor would look alive. Point the Processor at PostgreSQL itself; applications may keep "
        "using the pooler."
    )


class Connections(Allowance[Session]):
    """The sessions on one running server. It outlasts a control connection."""

    retired = False

    def retire(self) -> None:
        self.retired = True
        for session in self.live:
            session.close(_CHANGED)


@dataclass
class Server:
    """The server that the control connection reached. A lease means nothing on any other."""

    parameters: dict[str, Any]
    session_settings: dict[str, str]
    started: float
    database_oid: str
    search_path: str
    lock_timeout: str
    encoding: str
    """Python's name for the database's encoding."""
    sessions: Connections = field(default_factory=Connections)
    refusal: str | None = None
    """What was wrong with the last attempt to open a session as pgrelay in this database."""

    def succeed(self, previous: "Server") -> None:
        """After a failover the old primary may still be up, and work sent there would be lost.

        A database that was dropped and restored is as new as another server: it hands out run ids again.
        """
        if (previous.started, previous.database_oid) == (self.started, self.database_oid):
            self.sessions = previous.sessions
        else:
            previous.sessions.retire()

    async def reread_defaults(self) -> None:
        """Pooled sessions are given our values of these at start-up, which hides the defaults from them."""
        session, identity = await connect_to(self.parameters, self.session_settings, "pg_relay session")
        session.close()
        self.search_path, self.lock_timeout = identity["search_path"], identity["lock_timeout"]

    async def open_monitor(self) -> Session:
        """A connection for a look at this server's health. It does not count among the sessions for runs."""
        settings = self.session_settings | {"search_path": "pg_catalog, pg_temp", "lock_timeout": "0"}
        session, identity = await connect_to(self.parameters, settings, "pg_relay metrics")
        if identity["standby"]:
            session.close()
            raise Unreachable(_CHANGED)
        return session

    async def open_session(self, kind: SessionKind = POOLED, *, urgent: bool = True) -> Session:
        """Raises Crowded if the server has none to spare. Then an `urgent` one may still be single_use."""
        try:
            return await self.sessions.open(lambda: self._log_in(kind), urgent=urgent)
        except Unreachable as error:
            if kind == POOLED and not isinstance(error, Crowded):
                self.refusal = str(error)
            raise

    async def _log_in(self, kind: SessionKind) -> tuple[Session, int]:
        parameters, settings = dict(self.parameters), settings_for(kind, self.session_settings)
        if kind.role is not None and kind.role != "pgrelay":
            parameters = as_other_role(parameters, kind.role)
        if kind.database is not None:
            parameters.update(dbname=kind.database)
        if kind == POOLED:  # It also runs events and our own statements, which must not time out on a lock.
            settings |= {"search_path": without_our_schema(self.search_path, "pgrelay"), "lock_timeout": "0"}
        session, identity = await connect_to(parameters, settings, "pg_relay session")
        if identity["server"] != self.started or self.sessions.retired:
            session.close()
            raise Unreachable(_CHANGED)
        session.kind, session.search_path = kind, identity["search_path"]
        if kind == POOLED:
            self.refusal = "default_transaction_read_only is on" if identity["read_only"] else None
            session.search_path = self.search_path
            session.hidden_lock_timeout = None if self.lock_timeout == "0" else self.lock_timeout
        return session, identity["spare"]


async def open_control(
    dsn: str, login: Login = PROCESSOR_LOGIN, *, served_before: bool = False
) -> tuple[Session, Server]:
    try:
        parameters = resolve(dsn)
    except Failure as failure:
        raise Refused(f"{failure.message}. {failure.hint}") from None
    if login.role and not names_a_role(parameters):
        parameters["user"] = login.role

    idle = dict.fromkeys(_IDLE_TIMEOUTS, f"{login.idle_seconds}s")
    session, identity = await connect_to(parameters, SETTINGS | idle, login.application_name)
    try:
        identity["installed"] = (await within(ANSWER_SECONDS, session, _INSTALLED)).value
        _check(identity, login, served_before)
        await within(ANSWER_SECONDS, session, "SET lock_timeout = 0")
        settings = SETTINGS | dict.fromkeys(_IDLE_TIMEOUTS, f"{SESSION_IDLE_SECONDS}s")
        settings |= await optional_settings(session)
        await within(ANSWER_SECONDS, session, "SET search_path = pg_catalog, pg_temp")
        # Polls are ASCII both ways. Speaking the database's encoding tells us what it can store.
        await within(
            ANSWER_SECONDS,
            session,
            "SELECT set_config('client_encoding', current_setting('server_encoding'), false)",
        )
        info = session.info
    except BaseException:
        session.close()
        raise
    encoding = "utf-8" if info.encoding == "ascii" else info.encoding  # SQL_ASCII stores any bytes.
    parameters = pinned_to(parameters, info) | {"dbname": identity["database"]}
    facts = identity["server"], identity["database_oid"], identity["search_path"], identity["lock_timeout"]
    return session, Server(parameters, settings, *facts, encoding)


def _check(identity: dict[str, Any], login: Login, served_before: bool) -> None:
    if identity["standby"]:
        raise Unreachable("the server is a standby; waiting for its promotion")
    if not identity["installed"] and served_before:
        raise Unreachable(
            f'pg_relay has gone from database "{identity["database"]}"; waiting for its restore'
        )
    if not identity["installed"]:
        raise Refused(
            f'pg_relay is not installed in database "{identity["database"]}". '
            "Run pg_relay install as a superuser, or name the right database with --dsn."
        )
    if login.role not in (None, identity["user"]):
        raise Refused(
            f'the Processor is logged in as "{identity["user"]}", and every job would have that '
            "role's rights. Connect with user=pgrelay."
        )


async def optional_settings(session: Session) -> dict[str, str]:
    """Applies and returns the settings that only some versions or platforms have."""
    settings = {"transaction_timeout": "0"} if session.info.server_version >= 170000 else {}
    settings["client_connection_check_interval"] = "500ms"  # PostgreSQL 13 does not know it.
    for name, value in list(settings.items()):
        try:
            await within(ANSWER_SECONDS, session, "SELECT pg_catalog.set_config($1, $2, false)", name, value)
        except SqlError as error:
            if error.sqlstate not in ("22023", "42704"):
                raise
            del settings[name]
    return settings
