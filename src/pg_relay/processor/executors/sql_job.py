"""A job's own SQL. What can run in one transaction commits with its mark, and so takes effect once."""

from contextlib import suppress

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.executors import job_settings, late_commits
from pg_relay.processor.executors.job_settings import apply, applying, facts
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
    """Raises ConnectionLost unless it knows how the run ended. Leaves the worker clean, or closed."""
    run, worker, notices = attempt.run, await attempt.connect(), attempt.notices
    sql = run.payload or ""
    plain, skipped = is_plain(sql), SkippedTables(run, sql)
    if run.returns_answer:
        run_it = _for_its_answer
    elif plain and not run.is_elsewhere and not wants_rows(run):
        run_it = _in_one_round_trip
    else:
        run_it = _in_one_transaction if plain or run.atomic or _may_fail_late(run, sql) else _as_psql_would
    worker.on_notice = lambda notice: None if skipped.takes(notice) else collect(notices, notice)
    try:
        if run.settles_there and run.period:
            await late_commits.wait_for_them(attempt, worker, run.period[1])
        result = await run_it(attempt, worker, sql, skipped)
    except SqlError as error:
        result = _with_hint(error.result(), run)
    finally:
        worker.on_notice = None
    if result.status == "error":
        await reset(worker)  # Its locks are free before the run is reported.
        worker.close()  # It may have been cut off before releasing what no reset does, such as a dblink.
    return result._replace(message=result.message or notices.warning, notices=notices.lines())


def _may_fail_late(run: Run, sql: str) -> bool:
    """Such statements share a transaction anyway. In ours, a skipped ANALYZE or its rows can roll it back."""
    may_fail = wants_rows(run) or mentions_analyze(sql)
    return may_fail and statement_count(sql) > 1 and not controls_transaction(sql)


async def _in_one_round_trip(attempt: Attempt, worker: Session, sql: str, skipped: SkippedTables) -> Result:
    run = attempt.run
    settings = await job_settings.chosen(run, worker)
    await attempt.attach(worker)
    if run.settings:  # Some, such as the isolation level, must be in force before the transaction begins.
        await apply(worker, settings)
        settings = {}
    mark = _MARK, _marking(run, worker)
    reply = await worker.enclosed(applying(settings | facts(run)), sql, mark, RESET)
    return await _committed(worker, reply, skipped)


async def _in_one_transaction(attempt: Attempt, worker: Session, sql: str, skipped: SkippedTables) -> Result:
    run, rows = attempt.run, ReturnedRows(attempt)
    settings = await job_settings.chosen(run, worker) | facts(run)
    if run.settings or not run.is_elsewhere:  # Some must be in force before the transaction begins.
        await apply(worker, settings)
        settings = {}
    if not run.is_elsewhere:
        await attempt.attach(worker)
        await worker.script("BEGIN")
        reply = await rows.run(worker, sql)
    else:
        # There is nowhere to leave a mark, so the lease names the transaction before it can commit.
        # Asking for its id is a query, which SET TRANSACTION has to come before.
        cut = after_set_transaction(sql)
        asked = ", ".join(["pg_catalog.pg_current_xact_id()", *job_settings.as_calls(settings)])
        began = await worker.script(f"BEGIN; {sql[:cut]} SELECT {asked}")
        await attempt.attach(worker, xact_id := (began.value or b"").decode())
        try:
            reply = await rows.run(worker, sql[cut:])
        except ConnectionLost:
            attempt.cannot_have_committed(worker, xact_id)
            raise
    if error := await rows.settle():
        return error
    if not run.is_elsewhere:
        await worker.call(_MARK, *_marking(run, worker))
    if error := await skipped.error(worker):
        return error
    await worker.commit(*([] if run.ends_session else resets(worker)))
    return _ok(reply)


async def _as_psql_would(attempt: Attempt, worker: Session, sql: str, skipped: SkippedTables) -> Result:
    """At least once: the SQL decides what commits, and when."""
    run, rows = attempt.run, ReturnedRows(attempt)
    settings = await job_settings.chosen(run, worker)
    await attempt.attach(worker)
    await apply(worker, settings | facts(run))
    reply = await rows.run(worker, sql)
    if worker.in_transaction:
        return _UNCLOSED
    if error := await rows.settle():
        return error._replace(final=True, committed=True)
    await reset(worker)
    result = await _committed(worker, reply, skipped)
    # The mark shows that a run queued behind it may have started.
    if result.status == "ok" and run.session_kind and not run.is_elsewhere:
        with suppress(SqlError, ConnectionLost):
            await worker.call(_MARK, *_marking(run, worker))
    return result


async def _for_its_answer(attempt: Attempt, worker: Session, sql: str, skipped: SkippedTables) -> Result:
    """At least once, since recovery would know that it committed, and not what it answered."""
    await attempt.attach(worker)
    await apply(worker, await job_settings.chosen(attempt.run, worker) | facts(attempt.run))
    reply = await worker.call(sql)
    await reset(worker)
    return _ok(reply)._replace(output=(reply.value or b"").decode())


async def _committed(worker: Session, reply: Reply, skipped: SkippedTables) -> Result:
    """If it skipped a table it is not retried, since that would repeat whatever else it did."""
    if error := await skipped.error(worker, reply.command_tag):
        detail = "Whatever else its SQL did has been committed."
        return error._replace(detail=detail, final=True, committed=True)
    return _ok(reply)


def _marking(run: Run, worker: Session) -> tuple[str, str]:
    return str(run.run_id), str(worker.started_us)


def _ok(reply: Reply) -> Result:
    return Result("ok", command_tag=reply.command_tag, returned_rows=reply.returned_rows)


def _with_hint(result: Result, run: Run) -> Result:
    if result.sqlstate not in _NEEDS_OWN_TRANSACTION:
        return result
    if run.atomic:
        return result._replace(hint="This SQL cannot run in one transaction. Leave p_atomic out.")
    if statement_count(run.payload or "") > 1:
        hint = (
            "Several statements share one transaction. Run this one alone, with any SET moved to p_settings."
        )
        return result._replace(hint=hint)
    return result
