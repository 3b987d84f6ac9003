"""Making a Processor's own trouble known, and sending alerts."""

import os
import socket
import time
from contextlib import suppress

from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    CONTROL_IDLE_SECONDS,
    Refused,
    Server,
    Unreachable,
    open_control,
)
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within

# Sessions that are already open would hide a changed password for as long as they last.
PROBE_SECONDS = 30
# However many problems there are, looking at them takes no more of the control connection's time than this.
ALERT_SHARE = 0.1
# One failed poll may be a deadlock or a restart.
FAILURES_BEFORE_STUCK = 2


class Watch:
    """The two kinds of trouble are the rows `cannot_launch` of pgrelay.problems, and each fails /healthz."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cannot_open: str | None = None
        self._published: tuple[Session, str | None] | None = None
        self._failures = 0
        self._beacon: Session | None = None
        self._probe_at = time.monotonic() + PROBE_SECONDS
        self._alerts_at = 0.0

    @property
    def is_polling(self) -> bool:
        """Whether the Processor's polls are answered, and it can launch what they give it."""
        polled_at = self._context.polled_at
        is_answered = polled_at is not None and time.monotonic() - polled_at < CONTROL_IDLE_SECONDS
        return is_answered and self._cannot_open is None and self._failures < FAILURES_BEFORE_STUCK

    async def probe(self, server: Server) -> bool:
        """Opens a session only to see whether it can. True if there is now something new to publish."""
        had_trouble = self._cannot_open is not None
        if server.sessions.count >= self._context.config.max_sessions:
            self._cannot_open = None  # It has all that it may have.
        elif server.refusal or self._cannot_open or time.monotonic() >= self._probe_at:
            self._probe_at = time.monotonic() + PROBE_SECONDS
            with suppress(Refused, Unreachable):
                (await server.open_session()).close()
            self._cannot_open = server.refusal
            if server.refusal:
                self._context.complain("cannot open a session", server.refusal)
        return had_trouble != (self._cannot_open is not None)

    async def publish(self, control: Session) -> None:
        """Called after each round of housekeeping, whose success shows that the Processor can write."""
        self._failures = 0
        self.close()
        if self._published != (control, trouble := self._cannot_open):
            await within(
                ANSWER_SECONDS,
                control,
                "SELECT pgrelay._report_trouble($1, $2)",
                self._context.processor_id,
                trouble,
            )
            self._published = control, trouble
        if (began := time.monotonic()) >= self._alerts_at:
            await self._check_alerts(control)
            self._alerts_at = began + (time.monotonic() - began) / ALERT_SHARE

    async def _check_alerts(self, control: Session) -> None:
        try:
            if (await within(ANSWER_SECONDS, control, "SELECT pgrelay._check_alerts()")).value != b"0":
                self._context.sweeps.hurry()
        except SqlError as error:  # Jobs must go on, whatever is wrong with alerts.
            self._context.complain("cannot check alerts", error.message)

    async def poll_failed(self, error: SqlError) -> None:
        """It may be unable to write, so it says why in the name of a connection that it keeps open."""
        self._failures += 1
        if self._failures < FAILURES_BEFORE_STUCK:
            return
        name = f"pg_relay stuck {error.sqlstate} {socket.gethostname()[:28]} pid {os.getpid()}"
        with suppress(Refused, Unreachable, ConnectionLost, SqlError):
            if self._beacon is None or self._beacon.closed:
                self._beacon, _ = await open_control(self._context.config.dsn)
            await within(
                ANSWER_SECONDS, self._beacon, "SELECT set_config('application_name', $1, false)", name
            )

    def close(self) -> None:
        if self._beacon:
            self._beacon.close()
            self._beacon = None
