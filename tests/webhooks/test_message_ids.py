"""A receiver drops what has an id that it has seen. So a repeat keeps its id, and new work gets a new one."""

import json

import pytest

from tests.jobs import call, due_job, history, notify, results, schedule, value
from tests.support import wait_for


def ids(receiver, count):
    wait_for(lambda: len(receiver.requests) >= count, message=f"{count} requests")
    return [request.headers["webhook-id"] for request in receiver.requests]


def test_a_retry_keeps_its_id_until_it_absorbs_a_newer_event(db, hook, receiver, processor):
    channel = hook(f"{receiver.url}/hang-up", retry_delay="1 hour")
    processor()
    event = notify(db, channel, "old", merge_key="k")
    results(db, event)
    call(db, "retry", event)
    results(db, event, 2)
    notify(db, channel, "new", merge_key="k", run_at="2999-01-01")
    for count in (3, 4):
        call(db, "retry", event)
        results(db, event, count)
    first, again, merged, merged_again = ids(receiver, 4)
    assert first == again != merged == merged_again
    assert [request.body for request in receiver.requests] == [b"old", b"old", b"new", b"new"]


@pytest.mark.parametrize("kind", ["event", "merged event", "job"])
def test_a_row_with_no_prefix_has_the_id_that_release_0_2_gave_it(db, hook, receiver, processor, kind):
    channel = hook(f"{receiver.url}/hang-up", max_retries=1, retry_delay="0")
    if kind == "job":
        row = due_job(db, channel=channel)
    else:
        row = notify(db, channel, merge_key="k" if kind == "merged event" else None)
        db.execute("UPDATE pgrelay.queue SET merged = 3, sent_at = NULL WHERE merge_key IS NOT NULL")
    expected = value(
        db,
        """SELECT concat_ws('_', 'msg', id, (extract(epoch FROM created_at) * 1e6)::bigint,
                            (extract(epoch FROM run_at) * 1e6)::bigint) FROM pgrelay.queue WHERE id = %s""",
        row,
    )
    processor()
    assert ids(receiver, 2) == [expected, expected]


def test_a_backfill_and_a_manual_run_are_new_messages_and_their_retries_are_not(
    db, hook, receiver, processor
):
    job = schedule(
        db, spec="0 0 1 1 *", timezone="UTC", channel=hook(f"{receiver.url}/hang-up", max_retries=0)
    )
    db.execute("UPDATE pgrelay.queue SET run_at = '2020-01-01 00:00+00' WHERE id = %s", [job])
    processor()
    results(db, job)
    for count in (2, 3):
        call(db, "backfill", "job", "2019-06-01", "2020-06-01")
        results(db, job, count)
    call(db, "run_job_now", "job")
    runs = results(db, job, 4)
    assert len({run.scheduled_for for run in runs[:3]}) == 1
    for count, run in enumerate(runs, 5):
        call(db, "retry", run.id)
        results(db, job, count)
    sent = ids(receiver, 8)
    assert (len(set(sent)), sent[4:]) == (4, sent[:4])


def run_workflow(db, steps):
    db.execute(f"SELECT pgrelay.schedule_workflow('flow', 'manual', ARRAY[{steps}])")
    run_id = value(db, "SELECT pgrelay.start_workflow('flow')")
    job = value(db, "SELECT id FROM pgrelay.queue WHERE job_name = 'flow'")
    results(db, job)

    def resume(**options):
        rounds = len(history(db, job))
        call(db, "retry_workflow", run_id, **options)
        results(db, job, rounds + 1)

    return resume


def test_a_resumed_step_keeps_its_id_unless_it_is_new_work(db, hook, receiver, processor):
    lost, told = hook(f"{receiver.url}/garbage", max_retries=0), hook(f"{receiver.url}/told")
    processor()
    resume = run_workflow(
        db,
        f"""pgrelay.step('pay', '1', p_channel := '{lost}'),
            pgrelay.step('tell', p_channel := '{told}', p_after := '{{pay}}', p_always := true)""",
    )
    resume()
    resume(**{"from": "pay"})
    resume()
    sent = ids(receiver, 8)
    assert sent[0] == sent[2] != sent[4] == sent[6]
    assert len(set(sent)) == 6, "each summary tells of another round"


def test_a_resumed_item_keeps_its_id_and_equal_items_have_their_own(db, hook, receiver, processor):
    channel = hook(settings={"from_payload": "url"}, max_retries=0)
    processor("--allow-network", "127.0.0.0/8")
    items = [json.dumps({"url": f"{receiver.url}/{path}"}) for path in ("ok", "garbage", "garbage")]
    db.execute("CREATE TABLE item AS SELECT unnest(%s::text[])", [items])
    db.execute("GRANT SELECT ON item TO pgrelay")
    resume = run_workflow(
        db, f"pgrelay.step('each', p_channel := '{channel}', p_for_each := 'TABLE item', p_max_parallel := 1)"
    )
    resume()
    sent = ids(receiver, 5)
    assert (len(set(sent)), sent[3:]) == (3, sent[1:3])
