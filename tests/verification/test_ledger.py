"""The model of coverage, against a real Processor. PG_RELAY_TEST_SEEDS names other seeds to try."""

import os
import time

import pytest

from tests.support import wait_for
from verification.ledger import CATCH_UP, JOB, Ledger, violations

STEPS = 130

FORGERIES = {
    "counted twice": "INSERT INTO ledger.total TABLE ledger.total",
    "not the count": "INSERT INTO ledger.entry SELECT registered_at FROM ledger.job",
    "no run has counted": "DELETE FROM ledger.total",
    "neither covered nor running": f"INSERT INTO ledger.total VALUES ('{JOB}', '[2020-01-01,2020-01-02)', 0)",
    "and is a gap": """SELECT pgrelay._add_coverage(name, registered_at, registered_at + '1 us', 'gap')
                       FROM ledger.job""",
    "is no gap": f"UPDATE ledger.job SET registered_at = '2020-01-01' WHERE name = '{CATCH_UP}'",
}


def statements_on(connection):
    def sql(statement, *arguments):
        cursor = connection.execute(statement, arguments or None)
        return cursor.fetchall() if cursor.description else []

    return sql


@pytest.mark.parametrize("seed", [int(n) for n in os.environ.get("PG_RELAY_TEST_SEEDS", "1").split()])
def test_totals_equal_the_covered_entries_and_all_other_time_is_a_gap_or_to_come(
    db, connect, processor, seed
):
    sql = statements_on(db)
    ledger = Ledger(sql, [statements_on(connect()) for _ in range(2)], seed, is_alone=True)
    running = processor()
    wait_for(lambda: sql("TABLE pgrelay.processor"))
    ledger.set_up(run_seconds=0.02)
    for step in range(STEPS):
        ledger.step()
        time.sleep(0.03)  # For runs to fall between the steps. No outcome depends on it.
        if step == STEPS // 2:
            running.kill()
            processor()
    ledger.stop()
    wait_for(ledger.is_closed, interval=0.05)
    assert violations(sql) == []
    assert {"_withdraw", "_backfill", "_run_by_hand", "_purge", "_outage"} <= ledger.done.keys()

    for words, forgery in FORGERIES.items():
        with db.transaction(force_rollback=True):
            sql(forgery)
            assert words in "\n".join(violations(sql))
