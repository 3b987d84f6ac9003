"""A refusal shows one line of CONTEXT, however deep the function that raised it."""

import psycopg
import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import value

REFUSED = {
    "pgrelay.schedule_job('a', '0 25 * * *', 'SELECT 1')": "22023",
    "pgrelay.schedule_job('a', '@daily', 'SELECT 1', p_run_as := 'nobody')": "42704",
    "pgrelay.schedule_once('a', NULL, 'SELECT 1')": "22023",
    "pgrelay.alter_job('nothing', '{}')": "42704",
    "pgrelay.pause_job('nothing')": "42704",
    "pgrelay.run_job_now('nothing')": "42704",
    "pgrelay.register_channel('c', 'telegram', '')": "22023",
    "pgrelay.schedule_workflow('w', '0 25 * * *', ARRAY[pgrelay.step('a', 'SELECT 1')])": "22023",
    "pgrelay.preview('0 25 * * *')": "22023",
    "pgrelay.describe('0 25 * * *')": "22023",
    "pgrelay.notify('nothing')": "42704",
    "pgrelay.notify('work', p_concurrency_key := '')": "22023",
    "cron.schedule('0 25 * * *', 'SELECT 1')": "22023",
    "cron.unschedule('nothing')": "XX000",
}


def error_of(db, call):
    with pytest.raises(psycopg.Error) as error:
        db.execute(f"SELECT {call}")
    return error.value.diag


def test_a_refusal_names_only_the_function_that_was_called(db, dsn):
    install(psycopg_client(dsn), "cron")
    db.execute("SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1')")
    for call, sqlstate in REFUSED.items():
        error = error_of(db, call)
        (line,) = error.context.splitlines()
        assert (error.sqlstate, call.partition("(")[0] in line) == (sqlstate, True), call
        assert error.message_hint and error.message_detail != ""
    assert "25" in error_of(db, "cron.schedule('0 25 * * *', 'SELECT 1')").message_detail


def test_an_error_that_is_no_refusal_keeps_its_context(db):
    db.execute("ALTER TABLE pgrelay.queue ADD CONSTRAINT never CHECK (false)")
    error = error_of(db, "pgrelay.schedule_job('a', '@daily', 'SELECT 1')")
    assert error.constraint_name == "never" and "_register_job" in error.context


def test_sending_spends_no_transaction_ids(db):
    db.execute("SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1', p_senders := '{}')")
    db.execute("SELECT pgrelay.notify('work', p_concurrency_key := n::text) FROM generate_series(1, 3) AS n")
    assert value(db, "SELECT count(DISTINCT xmin::text) FROM pgrelay.queue WHERE channel = 'work'") == 1
