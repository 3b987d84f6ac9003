"""What is being retried during an upgrade stays the same message, with the retries that it had."""

import json

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import call, column, due_job, notify
from tests.support import Processor, open_connection
from tests.webhooks.receiver import Receiver

pytestmark = pytest.mark.sandbox


def sent(receiver):
    """The messages since the last call."""
    requests, receiver.requests = receiver.requests, []
    return sorted((request.body, request.headers["webhook-id"]) for request in requests)


def test_a_retry_keeps_its_webhook_id_and_a_channel_its_retries(release, empty_dsn, tmp_path):
    if release.is_first:
        pytest.skip("0.1.0 had no webhooks")
    release.install(empty_dsn)
    with Receiver() as receiver, open_connection(empty_dsn) as db:
        action = json.dumps({"url": f"{receiver.url}/hang-up"})
        call(db, "register_channel", "hook", "webhook", action, max_retries=1, retry_delay="1 hour")
        call(db, "register_channel", "once", "webhook", action)
        notify(db, "hook", "plain")
        notify(db, "hook", "merged", merge_key="k"), notify(db, "hook", "merged", merge_key="k")
        due_job(db, payload="job", channel="hook")
        call(db, "backfill", "job", "2019-01-01", "2020-01-01")
        db.execute("""
            SELECT pgrelay.schedule_workflow(
                'flow', 'manual', ARRAY[pgrelay.step('s', 'step', p_channel := 'hook')]);
            SELECT pgrelay.start_workflow('flow')""")
        release.pg_relay("run", "--once", "--dsn", f"{empty_dsn} user=pgrelay")
        before = sent(receiver)

        install(psycopg_client(empty_dsn), "core")
        db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE attempt = 2")
        assert Processor(f"{empty_dsn} user=pgrelay", ["--once"], None, tmp_path / "log").wait() == 0
        assert (len(set(before)), sent(receiver)) == (5, before)
        assert column(db, "SELECT max_retries FROM pgrelay.channels WHERE name = 'once'") == [0]
