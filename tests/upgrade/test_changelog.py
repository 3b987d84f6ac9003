"""The changelog's steps work on the release before."""

import re

import pytest

from pg_relay.install import install
from pg_relay.install_client import psycopg_client
from tests.docs.pages import ROOT
from tests.docs.test_links import anchors, links
from tests.jobs import call, column, results, value
from tests.support import open_connection

CHANGELOG = ROOT / "CHANGELOG.md"
STORED = """
    DO $$ BEGIN CREATE ROLE app_owner; EXCEPTION WHEN duplicate_object THEN END $$;
    CREATE SCHEMA myapp AUTHORIZATION app_owner;
    CREATE TABLE myapp.job AS SELECT pgrelay.in_zone(pgrelay.daily('09:00'), 'UTC+3') AS s;
    ALTER TABLE myapp.job OWNER TO app_owner;
    GRANT USAGE ON SCHEMA myapp TO pgrelay;
    SELECT pgrelay.schedule_job('nightly', '0 2 1 1 *', 'VACUUM myapp.job', p_timezone := 'UTC+3',
                                p_settings := '{"work_mem": "8MB"}');
    SELECT pgrelay.run_job_now('nightly');
    SELECT pgrelay.register_channel('hook', 'webhook', '{"url": "https://example.com/"}');
    SELECT pgrelay.register_channel('orders', 'sql', 'SELECT 1 / 0'), pgrelay.notify('orders');
    SELECT pgrelay.register_channel('other', 'sql', 'SELECT 1 / 0'), pgrelay.notify('other')"""


def follow(db, heading):
    """Runs the SQL under the heading, and returns the first column of every answer."""
    section = CHANGELOG.read_text(encoding="utf-8").split(f"### {heading}\n")[1].split("\n#")[0]
    answers = []
    for statement in "".join(re.findall(r"```sql\n(.*?)```", section, re.S)).split(";\n"):
        cursor = db.execute(statement)
        answers += [row[0] for row in cursor] if cursor.description else []
    return answers


@pytest.mark.sandbox
@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_its_steps_find_and_mend_what_they_say(release, empty_dsn, processor):
    release.install(empty_dsn)
    with open_connection(empty_dsn) as db:
        db.execute(STORED)
        assert processor("--once", dsn=empty_dsn, env=release.env).wait() == 0
        assert "nightly" in follow(db, "Before the upgrade")
        assert value(db, "SELECT settings FROM pgrelay.jobs") == {"work_mem": "8MB", "lock_timeout": "0"}

        install(psycopg_client(empty_dsn))

        assert {"failed", "doubtful_spec", "hook", "nightly"} <= set(follow(db, "After the upgrade"))
        assert not {"failed", "doubtful_spec"} & set(column(db, "SELECT kind FROM pgrelay.problems"))
        assert "America/New_York" in value(db, "SELECT s::text FROM myapp.job")
        job = call(db, "run_job_now", "nightly")[0].job_id
        assert processor("--once", dsn=empty_dsn).wait() == 0
        run = results(db, job, 2)[-1]
        assert (run.status, run.notices) == ("ok", None)


def test_its_links_lead_somewhere():
    assert [(path, anchor) for path, anchor in links(CHANGELOG) if anchor not in {"", *anchors(path)}] == []
