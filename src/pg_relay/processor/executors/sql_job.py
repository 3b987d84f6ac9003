"""A job's own SQL. What can run in one transaction commits with its commit mark, and so runs once."""

from contextlib import suppress

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.executors import job_settings, late_commits
from pg_relay.processor.executors.job_settings import apply, applying, facts
from pg_relay.processor.executors.long_sql import scan
from pg_relay.processor.executors.rows.returned import ReturnedRows, wants_rows
from pg_relay.processor.executors.skipped_tables import SkippedTables
from pg_relay.processor.postgres.pool import RESET, reset, resets
from pg_relay.processor.postgres.session import ConnectionLost, Reply, Session, SqlError, collect
from pg_relay_server.dispatch.protocol import Result, Run
from pg_relay_server.sql_text import (
    after_set_transaction,
    controls_transaction,
    is_plain,
    mentions_analyze,
    statement_count,
)

_MARK = "SELECT pgrelay._mark_committed($1, $2)"
# A command that cannot run inside a transaction, and a COMMIT in a procedure that was called in one.
_NEEDS_OWN_TRANSACTION = ("25001", "2D000")
_UNCLOSED = Result(
    "error",
    "the SQL ended inside a transaction, which was rolled back",
    "25001",
    hint="Add the missing COMMIT.",
)


async def execute(attempt: Attempt) -> Result:
    """Raises ConnectionLost unless it knows how the run ended. Leaves the session clean, or closed."""
    run, session, notices = attempt.run, await attempt.connect(), attempt.notices
    sql = run.payload or ""
    plain, skipped = await scan(is_plain, sql, session), SkippedTables(run, sql)
    if run.returns_answer:
        run_it = _for_its_answer
    elif plain and not run.is_elsewhere and not wants_rows(run):
        run_it = _in_one_round_trip
    elif plain or run.atomic or await _may_fail_late(run, sql, session):
        run_it = _in_one_transaction
    else:
        run_it = _as_psql_would
    session.on_notice = lambda notice: None if skipped.takes(notice) else collect(notices, notice)
    try:
        if run.settles_there and run.period:
            await late_commits.wait_for_them(attempt, session, run.period[1])
        result = await run_it(attempt, session, sql, skipped)
    except SqlError as error:
        result = await _with_hint(error.result(), run)
    finally:
        session.on_notice = None
    if result.status == "error":
        await reset(session)  # Its locks are free before the run is reported.
        session.close()  # It may have been cut off before releasing what no reset does, such as a dblink.
    return result._replace(message=result.message or notices.warning, notices=notices.lines())


async def _may_fail_late(run: Run, sql: str, session: Session) -> bool:
    """Such statements share a transaction anyway. In ours, a skipped ANALYZE or its rows can roll it back."""
    if not (wants_rows(run) or mentions_analyze(sql)):
        return False
    is_script = await scan(statement_count, sql, session) > 1
    return is_script and not await scan(controls_transaction, sql, session)


async def _in_one_round_trip(attempt: Attempt, session: Session, sql: str, skipped: SkippedTables) -> Result:
    run = attempt.run
    settings = await job_settings.chosen(run, session)
    await attempt.attach(session)
    if run.settings:  # Some, such as the isolation level, must be in force before the transaction begins.
        await apply(session, settings)
        settings = {}
    mark = _MARK, _marking(run, session)
    reply = await session.enclosed(applying(settings | facts(run)), sql, mark, RESET)
    return await _committed(session, reply, skipped)


async def _in_one_transaction(attempt: Attempt, session: Session, sql: str, skipped: SkippedTables) -> Result:
    run, rows = attempt.run, ReturnedRows(attempt)
    settings = await job_settings.chosen(run, session) | facts(run)
    if run.settings or not run.is_elsewhere:  # Some must be in force before the transaction begins.
        await apply(session, settings)
        settings = {}
    if not run.is_elsewhere:
        await attempt.attach(session)
        await session.script("BEGIN")
        reply = await rows.run(session, sql)
    else:
        # There is nowhere to leave a mark, so the lease names the transaction before it can commit.
        # Asking for its id is a query, which SET TRANSACTION has to come before.
        cut = await scan(after_set_transaction, sql, session)
        asked = ", ".join(["pg_catalog.pg_current_xact_id()", *job_settings.as_calls(settings)])
        began = await session.script(f"BEGIN; {sql[:cut]} SELECT {asked}")
        await attempt.attach(session, xact_id := (began.value or b"").decode())
        try:
            reply = await rows.run(session, sql[cut:])
        except ConnectionLost:
            attempt.cannot_have_committed(session, xact_id)
            raise
    if error := await rows.conclude():
        return error
    if not run.is_elsewhere:
        await session.call(_MARK, *_marking(run, session))
    if error := await skipped.error(session):
        return error
    await session.commit(*([] if run.ends_session else resets(session)))
    return _ok(reply)


async def _as_psql_would(attempt: Attempt, session: Session, sql: str, skipped: SkippedTables) -> Result:
    """At least once: the SQL decides what commits, and when."""
    run, rows = attempt.run, ReturnedRows(attempt)
    settings = await job_settings.chosen(run, session)
    await attempt.attach(session)
    await apply(session, settings | facts(run))
    reply = await rows.run(session, sql)
    if session.in_transaction:
        return _UNCLOSED
    if error := await rows.conclude():
        return error._replace(final=True, committed=True)
    await reset(session)
    result = await _committed(session, reply, skipped)
    # The mark shows that a run queued behind it may have started.
    if result.status == "ok" and run.session_kind and not run.is_elsewhere:
        with suppress(SqlError, ConnectionLost):
            await session.call(_MARK, *_marking(run, session))
    return result


async def _for_its_answer(attempt: Attempt, session: Session, sql: str, skipped: SkippedTables) -> Result:
    """At least once, since recovery would know that it committed, and not what it answered."""
    await attempt.attach(session)
    await apply(session, await job_settings.chosen(attempt.run, session) | facts(attempt.run))
    reply = await session.call(sql)
    await reset(session)
    return _ok(reply)._replace(output=(reply.value or b"").decode())


async def _committed(session: Session, reply: Reply, skipped: SkippedTables) -> Result:
    """If it skipped a table it is not retried, since that would repeat whatever else it did."""
    if error := await skipped.error(session, reply.command_tag):
        detail = "Whatever else its SQL did has been committed."
        return error._replace(detail=detail, final=True, committed=True)
    return _ok(reply)


def _marking(run: Run, session: Session) -> tuple[str, str]:
    return str(run.run_id), str(session.started_us)


def _ok(reply: Reply) -> Result:
    return Result("ok", command_tag=reply.command_tag, returned_rows=reply.returned_rows)


async def _with_hint(result: Result, run: Run) -> Result:
    if result.sqlstate not in _NEEDS_OWN_TRANSACTION:
        return result
    if run.atomic:
        return result._replace(hint="This SQL cannot run in one transaction. Leave p_atomic out.")
    if await scan(statement_count, run.payload or "") > 1:
        hint = (
            "Several statements share one transaction. Run this one alone, with any SET moved to p_settings."
        )
        return result._replace(hint=hint)
    return result
