"""On another server, waiting for the transactions that began before a run's period ended.

Here a claim waits for them: see sql/core/api/holds/late_commits.sql. There only the run's session can look.
"""

import asyncio
import json

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS
from pg_relay.processor.postgres.session import Session, within

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 1.0

# NULL until that server's own clock has passed $1. Then the pid and the two ids of each transaction that may
# have begun before it: without pg_read_all_stats, the start of another role's is hidden.
_OPEN = """
    SELECT CASE WHEN statement_timestamp() >= $1::timestamptz THEN coalesce(json_agg(open), '[]') END FROM (
        SELECT a.pid, ARRAY[k.virtualxid, a.backend_xid::text] AS ids
        FROM pg_catalog.pg_stat_activity AS a
        JOIN pg_catalog.pg_locks AS k ON (k.pid, k.virtualxid) = (a.pid, k.virtualtransaction)
        WHERE a.datname = current_database() AND a.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL
          AND coalesce(a.xact_start < $1, true)
          AND (a.backend_xid IS NOT NULL OR statement_timestamp() < $1 + interval '1 minute')
        UNION ALL
        SELECT 0, ARRAY[transaction::text] FROM pg_catalog.pg_prepared_xacts
        WHERE database = current_database()
    ) AS open"""


async def wait_for_them(attempt: Attempt, session: Session, period_end: str) -> None:
    """For those that are open at the first look. The wait counts towards the run's timeout."""
    earlier: set[str] | None = None
    pause, has_told = _FIRST_PAUSE_SECONDS, False
    while True:
        found = json.loads((await within(ANSWER_SECONDS, session, _OPEN, period_end)).value or b"null")
        waited_for = [each for each in found or () if earlier is None or earlier.intersection(each["ids"])]
        if found is not None:
            if not waited_for:
                return
            earlier = {one for each in waited_for for one in each["ids"] if one}
        if pause >= _LONGEST_PAUSE_SECONDS and not has_told:
            has_told = True
            attempt.notices.add("NOTICE", f"it waited for {_spelt(waited_for)}; p_settle := false opts out")
            await attempt.attach(session)  # So that `running` shows its backend.
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _spelt(transactions: list[dict[str, object]]) -> str:
    if not transactions:
        return "its server's clock to reach the end of its period"
    pid = transactions[0]["pid"]
    return f"a transaction of pid {pid}" if pid else "a prepared transaction"
