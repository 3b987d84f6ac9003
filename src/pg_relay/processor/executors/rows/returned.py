"""The rows of a run's last statement, taken in one by one, in bounded memory.

A report is handed to the database before the run commits, on another connection: the run's own may be
read-only, or in another database. sql/core/api/actions/reports.sql sends it once the run has taken effect.
"""

import asyncio

from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.executors.long_sql import scan
from pg_relay.processor.executors.rows.formats import Column, Csv, Json, Row, line
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Refused, Unreachable
from pg_relay.processor.postgres.session import ConnectionLost, Reply, Session, SqlError, cancel, within
from pg_relay_server.dispatch.protocol import FAILED_CHECK, Result, Run
from pg_relay_server.sql_text import is_plain

MAX_REPORT_BYTES = 10 * 1024 * 1024
SHOWN_ROWS = 20
# libpq never shrinks its buffer, so a connection that has carried a larger report is not kept.
_POOLED_CHARACTERS = 256 * 1024

_TOO_LARGE = Result(
    "error",
    "the rows for p_on_rows are over the limit of 10 MiB",
    "54000",
    hint="Return fewer rows or columns, or export them with a command.",
    final=True,
)
_NOTHING_CHECKED = Result(
    "error",
    "p_fail_on_rows has nothing to check, as the last statement is no query",
    "42601",
    hint="End the SQL with a SELECT, or add RETURNING.",
    final=True,
)
_KEEP = "SELECT pgrelay._keep_report($1, $2, $3, $4, $5)"
# In "BEGIN; SELECT ...; ROLLBACK" or "SET ROLE ...; SELECT ...; RESET ROLE", the SELECT counts as the last.
_CLOSING_TAGS = (b"COMMIT", b"ROLLBACK", b"SET", b"RESET")


def wants_rows(run: Run) -> bool:
    return bool(run.on_rows or run.fail_on_rows)


class Table:
    """What is kept of one statement's rows."""

    def __init__(self, first: PGresult, action_type: str | None) -> None:
        columns = [Column(first.fname(n) or b"", first.ftype(n)) for n in range(first.nfields)]
        self._format = (Csv if action_type == "notify" else Json)(columns)
        self._report = bytearray(self._format.opening) if action_type else None
        self.shown = [line([column.name for column in columns])]
        self.count = 0
        self.is_too_large = False

    def add(self, result: PGresult) -> None:
        self.count += 1
        if self._report is None and self.count > SHOWN_ROWS:
            return
        row: Row = [result.get_value(0, n) for n in range(result.nfields)]
        if self.count <= SHOWN_ROWS:
            self.shown.append(line(row))
        if self._report is None:
            return
        if len(self._report) + sum(map(len, filter(None, row))) <= MAX_REPORT_BYTES:
            self._report += self._format.separator if self.count > 1 else b""
            self._report += self._format.spell(row)
            if len(self._report) + len(self._format.closing) <= MAX_REPORT_BYTES:
                return
        self._report, self.is_too_large = None, True

    def report(self) -> str | None:
        return (
            None if self._report is None else (self._report + self._format.closing).decode(errors="replace")
        )


class ReturnedRows:
    """For a run with neither option, it discards the rows and finds no error."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._run = attempt, attempt.run
        self._arriving: Table | None = None
        self._last: Table | None = None
        self._ends_in_query = False
        self._may_stop_early = self._is_cancelled = False

    async def run(self, session: Session, sql: str) -> Reply:
        run = self._run
        if run.on_rows and not run.fail_on_rows:
            self._may_stop_early = await scan(is_plain, run.payload or "", session)
        session.on_result = self._take if wants_rows(run) else None
        try:
            return await session.script(sql, discard_rows=True)
        except SqlError:
            if not self._is_cancelled:
                raise
            self._last, self._ends_in_query = self._arriving or self._last, True
            return Reply()
        finally:
            session.on_result = None

    def _take(self, result: PGresult) -> None:
        if result.status != ExecStatus.SINGLE_TUPLE:
            if result.command_status not in _CLOSING_TAGS:
                self._last, self._arriving = self._arriving, None
                self._ends_in_query = result.status == ExecStatus.TUPLES_OK
            return
        table = self._arriving = self._arriving or Table(result, self._run.on_rows)
        was_too_large = table.is_too_large
        table.add(result)
        if table.is_too_large and not was_too_large:
            self._stop_early()

    def _stop_early(self) -> None:
        """Cancels a lone query. In a script a later statement may be the last, and a check needs a count."""
        session = self._attempt.session
        if session and self._may_stop_early:
            self._is_cancelled = True
            self._attempt.context.spawn(_cancel_query(session))

    async def conclude(self) -> Result | None:
        """Hands over the report, if there is one. Returns the error that the rows make of the run, if any."""
        if self._run.fail_on_rows and not self._ends_in_query:
            return _NOTHING_CHECKED
        if self._run.on_rows and not self._ends_in_query:
            self._attempt.notices.add("WARNING", "p_on_rows does nothing, as the last statement is no query")
        if (table := self._last) is None:
            return None
        error = _TOO_LARGE if table.is_too_large else await self._hand_over(table)
        if not self._run.fail_on_rows:
            return error
        rows = "1 row" if table.count == 1 else f"{table.count} rows"
        heading = f"{rows}, of which the first {SHOWN_ROWS} are:" if table.count > SHOWN_ROWS else f"{rows}:"
        return Result(
            "error",
            f"the check returned {rows}",
            FAILED_CHECK,
            detail="\n".join([heading, *table.shown]),
            hint=error and f"They were not sent: {error.message}.",
            returned_rows=table.count,
        )

    async def _hand_over(self, table: Table) -> Result | None:
        """Raises ConnectionLost if the database cannot be told, so that the run is repeated."""
        attempt, run, pool = self._attempt, self._run, self._attempt.context.pool
        if (report := table.report()) is None:
            return None
        facts = map(str, (run.run_id, run.launched_us, run.on_rows, table.count))
        try:
            session = await attempt.wait_for_connection(lambda: pool.take_or_open(attempt.server))
            session.single_use |= len(report) > _POOLED_CHARACTERS
            try:
                await within(ANSWER_SECONDS, session, _KEEP, *facts, report)
            finally:
                pool.put(session)
        except SqlError as error:
            return error.result()._replace(message=f"its rows cannot be sent: {error.message}", context=None)
        except (ConnectionLost, Unreachable, Refused) as error:
            if attempt.session:
                attempt.session.close()
            raise ConnectionLost(f"its rows could not be stored: {error}") from None
        return None


async def _cancel_query(session: Session) -> None:
    """Asks until the query has ended, since a request to a busy server can time out."""
    while session.on_result and not session.closed:
        await cancel(session)
        await asyncio.sleep(0.2)
