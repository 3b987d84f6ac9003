"""The statements of docs/watermark.md, as the page has them."""

import re

import pytest
from psycopg import errors

from tests.docs.pages import ROOT
from tests.jobs import claim, column, finish, value

BLOCKS = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/watermark.md").read_text(encoding="utf-8"), re.S)
TABLE = BLOCKS[0].partition("INSERT INTO")[0]
TRIGGERS = "".join(block for block in BLOCKS if "CREATE TRIGGER" in block)
COLUMN = "s           pgrelay.schedule NOT NULL"
GENERATED = "typed text, s pgrelay.schedule GENERATED ALWAYS AS (pgrelay.to_schedule(typed)) STORED"
RARE = "every 5th mon of the month at 06:00 in feb"
ENDED = "DTSTART:20200101T090000Z RRULE:FREQ=DAILY;COUNT=3"


class Model:
    """Loads and saves a row as an ORM does: every column, changed or not."""

    def __init__(self, db, written):
        self.db, self.written = db, written
        db.execute(f"INSERT INTO myapp.job ({written}) VALUES (%s)", [RARE])

    def load(self):
        columns = f"{self.written} AS schedule, enabled, last_run_at, next_run_at"
        return self.db.execute(f"SELECT {columns} FROM myapp.job").fetchone()

    def save(self, row):
        columns = f"{self.written}, enabled, last_run_at, next_run_at"
        self.db.execute(f"UPDATE myapp.job SET ({columns}) = (%s, %s, %s, %s)", list(row))

    def make_due(self):
        self.db.execute("UPDATE myapp.job SET next_run_at = now() - interval '1 hour'")

    def claimed(self):
        return value(self.db, "SELECT count(*) FROM pgrelay.claim_due(NULL::myapp.job)")


@pytest.mark.parametrize("written", ["s", "typed"])
def test_the_triggers_survive_an_orm_that_writes_every_column(db, written):
    assert COLUMN in TABLE
    db.execute((TABLE if written == "s" else TABLE.replace(COLUMN, GENERATED)) + TRIGGERS)
    model = Model(db, written)
    first = model.load()
    assert first.next_run_at == value(db, "SELECT pgrelay.next_run(%s::text)", RARE)
    model.save(first._replace(next_run_at=None))  # As it was before the insert.
    assert model.load() == first

    model.make_due()
    before_claim = model.load()
    model.save(before_claim)
    assert model.claimed() == 1
    model.save(before_claim)
    assert model.claimed() == 0

    model.save(model.load()._replace(schedule="CRON_TZ=UTC 0 0 1 1 *"))
    assert model.load().next_run_at == value(db, "SELECT pgrelay.next_run('CRON_TZ=UTC @yearly')")
    model.save(model.load()._replace(schedule=ENDED))
    assert model.load().next_run_at is None


def test_a_rule_that_has_ended_is_claimed_once_more_and_then_has_no_watermark(db):
    db.execute(TABLE)
    db.execute("INSERT INTO myapp.job (s, next_run_at) VALUES (%s, '2020-01-03 09:00Z')", [ENDED])
    assert column(db, "SELECT next_run_at FROM pgrelay.claim_due(NULL::myapp.job)") == [None]
    assert column(db, "SELECT next_run_at FROM pgrelay.claim_due(NULL::myapp.job)") == []


def test_a_relayed_event_is_due_now_and_scheduled_for_its_rows_time(db):
    db.execute(TABLE + "SELECT pgrelay.register_channel('reports', 'sql', 'SELECT $1')")
    due = "'{2020-01-02, 2020-01-01, -infinity}'::timestamptz[]"
    db.execute(f"INSERT INTO myapp.job (s, next_run_at) SELECT 'FREQ=HOURLY', unnest({due})")
    assert value(db, "SELECT pgrelay.relay_due('myapp.job', 'reports')") == 3
    assert value(db, "SELECT bool_and(run_at > now() - interval '1 hour') FROM pgrelay.queue")
    while runs := claim(db):
        for run in runs:
            finish(db, run)
    days = "SELECT CASE WHEN scheduled_for < '2021-01-01' THEN scheduled_for::date::text END FROM pgrelay.log"
    assert column(db, f"{days} ORDER BY queue_id") == [None, "2020-01-01", "2020-01-02"]


@pytest.mark.parametrize(
    "call", ["claim_due(NULL::myapp.job)", "relay_due('myapp.job', 'reports')", "reschedule('myapp.job')"]
)
def test_bad_text_in_one_row_is_named_by_its_key(db, call):
    db.execute(
        TABLE.replace(COLUMN, "s text") + "SELECT pgrelay.register_channel('reports', 'sql', 'SELECT $1')"
    )
    db.execute("""INSERT INTO myapp.job (s, next_run_at)
                  SELECT CASE n WHEN 57 THEN 'daily at 25:00' ELSE 'daily at 9am' END, '2020-01-01'
                  FROM generate_series(1, 100) AS n""")
    with pytest.raises(errors.InvalidParameterValue, match=r'row 57 of table myapp.job: .*"25:00"') as caught:
        db.execute(f"SELECT pgrelay.{call}")
    assert "Write times like" in caught.value.diag.message_hint
    db.execute("DELETE FROM myapp.job WHERE job_id = 57")
    db.execute(f"SELECT pgrelay.{call}")
    assert value(db, "SELECT count(*) FROM myapp.job WHERE next_run_at > now()") == 99


@pytest.mark.parametrize("rows_left", [0, 1])
def test_a_relay_pairs_no_row_with_every_other_when_statistics_say_the_tables_are_empty(db, rows_left):
    fill = "INSERT INTO myapp.job (s, next_run_at) SELECT 'daily at 9am', now() FROM generate_series(1, 500)"
    relay = "SELECT pgrelay.relay_due('myapp.job', 'reports')"
    db.execute(TABLE + "SELECT pgrelay.register_channel('reports', 'sql', 'SELECT $1')")
    db.execute(f"{fill}; {relay}")
    for table in "myapp.job", "pgrelay.queue":
        db.execute(f"DELETE FROM {table} WHERE ctid <> ALL (SELECT ctid FROM {table} LIMIT {rows_left})")
        db.execute(f"VACUUM (ANALYZE, TRUNCATE false) {table}")
    db.execute(fill)
    plans = []
    db.add_notice_handler(lambda notice: plans.append(notice.message_primary))
    db.execute("LOAD 'auto_explain'")
    for setting in "min_duration = 0", "analyze = on", "nested_statements = on", "level = notice":
        db.execute(f"SET auto_explain.log_{setting}")
    assert value(db, relay) == 500
    assert any("Insert on queue" in plan for plan in plans)
    assert re.findall(r"Join Filter: (.*)\n *Rows Removed by Join Filter: \d{3}", "".join(plans)) == []
