"""A `sql` channel's action under a lease, in one transaction with its audit row."""

from pg_relay.processor.attempt import RECORDED, Attempt
from pg_relay.processor.executors.job_settings import apply
from pg_relay.processor.executors.skipped_tables import SkippedTables
from pg_relay.processor.postgres.pool import reset
from pg_relay.processor.postgres.session import SqlError, collect
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.sql_text import mentions_analyze

_RUN_ACTION = "SELECT pgrelay._run_action($1, $2, $3, $4, $5)"


async def execute(attempt: Attempt) -> Result:
    run, session, notices = attempt.run, await attempt.connect(), attempt.notices
    action = run.action or ""
    # An ANALYZE that skips a table for lack of rights only warns, and we call that a failure. The action's
    # commit would audit it as ok, so such an action runs in a transaction that we commit after looking.
    may_skip, skipped = mentions_analyze(action), SkippedTables(run, action)
    await attempt.attach(session)
    session.on_notice = lambda notice: (
        None if may_skip and skipped.takes(notice) else collect(notices, notice)
    )
    try:
        if run.job_name and session.hidden_lock_timeout:
            await apply(session, {"lock_timeout": session.hidden_lock_timeout})
        if may_skip:
            await session.script("BEGIN")
        arguments = str(run.run_id), run.job_name, run.scheduled_for, action, run.payload
        reply = await session.call(_RUN_ACTION, *arguments)
        failure = await skipped.error(session)
        if may_skip and not failure:
            await session.script("COMMIT")
    except SqlError as error:
        failure = error.result()
    finally:
        session.on_notice = None
    if failure:
        await reset(session)  # A run that succeeds has done that itself.
        return failure._replace(notices=notices.lines())

    if notices.lines():
        attempt.context.outbox.note(run.run_id, notices)
    if reply.value == b"t":  # Its job was locked, so the result waits on the lease.
        attempt.context.want_recovery()
    return RECORDED
