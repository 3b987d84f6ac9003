"""The rows of the table, in its order."""

from verification.bench.rows import (
    bulk_sending,
    calculators,
    cron_history,
    dashboard,
    events,
    growth,
    idle,
    isolation,
    jobs,
    monitoring,
    overhead,
    recurrences,
    senders,
    soak,
    watermark,
    webhooks,
    workflows,
)

ROWS = {
    row.name: row
    for row in (
        jobs.BURST,
        jobs.LATENESS,
        events.EVENTS,
        events.HANDLERS,
        overhead.OVERHEAD,
        overhead.CLAIM,
        events.WAKE,
        senders.SENDERS,
        bulk_sending.BULK,
        webhooks.WEBHOOKS,
        workflows.RUNS,
        workflows.ITEMS,
        workflows.NEXT_STEP,
        calculators.NEXT_RUN,
        calculators.FIRST_CALL,
        recurrences.RRULE,
        watermark.WATERMARK,
        idle.IDLE,
        growth.GROWTH,
        growth.HISTORY,
        growth.RESCHEDULE,
        monitoring.MONITORING,
        dashboard.DASHBOARD,
        cron_history.CRON_HISTORY,
        isolation.ISOLATION,
        soak.SOAK,
        soak.SNAPSHOT,
    )
}
