"""What a release stored with a zone that is now refused still loads, and keeps its times."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.install import DEFAULT_PARTS, install_script
from tests.jobs import call, column
from tests.support import open_connection, temporary_database

pytestmark = pytest.mark.sandbox

STORE = """
    SELECT pgrelay.schedule_job('argument', '0 9 * * *', 'SELECT 1',
                                p_timezone := '(UTC-05:00) Eastern Time (US & Canada)');
    SELECT pgrelay.schedule_job('fine', '0 9 * * *', 'SELECT 1', p_timezone := 'America/New_York');
    SELECT pgrelay.schedule_job('number', '0 9 * * *', 'SELECT 1', p_timezone := '+0100');
    SELECT pgrelay.schedule_job('setting', '0 9 * * *', 'SELECT 1', p_settings := '{"timezone": "UTC+2"}');
    SELECT pgrelay.schedule_job('value', 'every day at 09:00 in zone GMT+0100', 'SELECT 1');
    CREATE TABLE report (
        s pgrelay.schedule, zone text,
        made pgrelay.schedule GENERATED ALWAYS AS (pgrelay.in_zone(pgrelay.daily('9:00'), zone)) STORED);
    INSERT INTO report VALUES ('every day at 09:00 in zone +05:30', 'UTC+2');
    CREATE MATERIALIZED VIEW coming AS
    SELECT pgrelay._next_run(s), pgrelay.preview(s, 1, now(), zone) FROM report"""
TIMES = """
    SELECT job_name, pgrelay._next_run_in(spec, '2030-01-01Z', timezone) FROM pgrelay.queue WHERE spec <> ''
    UNION ALL SELECT job_name, run_at FROM pgrelay.queue WHERE spec <> ''
    UNION ALL SELECT v, pgrelay.next_run(v, '2030-01-01Z') FROM report, unnest(ARRAY[s, made]) AS v
    ORDER BY 1, 2"""
DOUBTFUL = "SELECT subject FROM pgrelay.problems WHERE kind = 'doubtful_spec' ORDER BY 1"


def test_they_keep_their_times_through_an_upgrade_and_a_dump_and_are_doubtful(release, server, empty_dsn):
    release.install(empty_dsn, "core,schedule")
    with open_connection(empty_dsn) as db, temporary_database(server.dsn()) as copy_dsn:
        db.execute(STORE)
        times = db.execute(TIMES).fetchall()
        db.execute(install_script(DEFAULT_PARTS))
        dump = server.socket_dir / f"{db.info.dbname}.dump"
        server.run("pg_dump", "--format=custom", "--file", dump, db.info.dbname)
        server.run("pg_restore", "--exit-on-error", "--dbname", conninfo_to_dict(copy_dsn)["dbname"], dump)
        with open_connection(copy_dsn) as restored:
            for each in (db, restored):
                assert each.execute(TIMES).fetchall() == times
                assert column(each, DOUBTFUL) == ["argument", "number", "setting", "value"]
        advice = "SELECT p::text FROM pgrelay.problems AS p WHERE subject = 'argument'"
        assert "America/New_York" in column(db, advice)[0]

        for name in column(db, DOUBTFUL):
            call(db, "alter_job", name, '{"timeout": "1 minute"}')
        assert db.execute(TIMES).fetchall() == times
        call(db, "alter_job", "argument", '{"timezone": "America/New_York"}')
        call(db, "alter_job", "setting", '{"settings": {"timezone": "Europe/Athens"}}')
        assert column(db, DOUBTFUL) == ["number", "value"]
