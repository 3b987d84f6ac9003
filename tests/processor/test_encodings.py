"""A SQL_ASCII database, which initdb makes under the C locale, neither converts nor checks text."""

import psycopg
import pytest

from pg_relay.install import install_script
from tests.jobs import call, claim, due_job, history, notify
from tests.support import open_connection, temporary_database


@pytest.fixture
def dsn(server):
    with temporary_database(server.dsn(), "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0") as new_dsn:
        with open_connection(new_dsn) as db:
            db.execute(install_script())
        yield new_dsn


@pytest.fixture
def db(connect):
    return connect(client_encoding="UTF8")


def test_names_payloads_and_messages_keep_their_characters(db, processor):
    call(db, "register_channel", "café", "sql", "SELECT $1::integer")
    rows = due_job(db, "clôture", payload="SELECT 'é'::integer"), notify(db, "café", "é")
    assert processor("--once").wait() == 0
    assert [history(db, row)[0].message[-3:] for row in rows] == ['"é"', '"é"']
    due_job(db, "clôture")
    assert [run.job_name for run in claim(db)] == ["clôture"]


def test_bytes_that_are_no_characters_are_refused(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    for use in (
        "notify('chan', {})",
        "schedule_job('j', '1 day', {})",
        "schedule_job({}, '1 day', 'SELECT 1')",
    ):
        with pytest.raises(psycopg.errors.CharacterNotInRepertoire):
            db.execute("SELECT pgrelay." + use.format(r"convert_from('\xe9', 'SQL_ASCII')"))


def test_a_name_that_only_the_server_can_encode_still_runs(server, processor):
    with (
        temporary_database(server.dsn(), "ENCODING EUC_JP LOCALE 'C' TEMPLATE template0") as dsn,
        open_connection(dsn, client_encoding="UTF8") as db,
    ):
        db.execute(install_script())
        call(db, "register_channel", "締め①", "sql", "SELECT 1", batch=False)
        event = notify(db, "締め①")
        assert processor("--once", dsn=dsn).wait() == 0
        assert [row.status for row in history(db, event)] == ["ok"]
