"""An endpoint that asks for a pause gets one, from all of its channel's events."""

import json
from datetime import timedelta

import pytest

from tests.jobs import call, column, history, notify, results, value
from tests.support import wait_for


@pytest.mark.parametrize("status", [429, 503])
def test_the_other_events_wait_too_on_any_processor_and_spend_no_attempt(
    db, hook, receiver, processor, status
):
    channel = hook(f"{receiver.url}/status/{status}?Retry-After=3600")
    other = hook(f"{receiver.url}/other")
    first = processor()
    results(db, notify(db, channel))
    first.kill()
    held = [notify(db, channel), notify(db, channel, concurrency_key="k")]
    processor()
    for _ in range(2):
        results(db, notify(db, other))
    assert len(receiver.seen("/status")) == 1
    assert column(db, "SELECT attempt FROM pgrelay.events WHERE id = ANY (%s)", held) == [1, 1]

    db.execute("UPDATE pgrelay.queue SET run_at = run_at - interval '10 minutes' WHERE id = ANY (%s)", [held])
    told = column(db, "SELECT p::text FROM pgrelay.problems AS p WHERE subject = %s", channel)
    assert any("Retry-After" in problem for problem in told), told

    if status == 429:
        call(db, "resume_channel", channel)
    else:
        call(db, "register_channel", channel, "webhook", json.dumps({"url": f"{receiver.url}/moved"}))
    wait_for(lambda: any(history(db, event) for event in held))


def test_the_channel_goes_on_when_the_time_has_passed(db, hook, receiver, processor):
    channel = hook(f"{receiver.url}/status/429?Retry-After=1", max_retries=0)
    processor()
    (refused,) = results(db, notify(db, channel))
    (next_run,) = results(db, notify(db, channel))
    assert next_run.started_at - refused.finished_at >= timedelta(seconds=1)
    assert value(db, "SELECT count(*) FROM pgrelay._channel_hold") == 1


@pytest.mark.parametrize("case", ["a payload's url", "another status"])
def test_an_answer_about_one_request_holds_no_other(db, hook, receiver, processor, case):
    if case == "another status":
        channel, payload = hook(f"{receiver.url}/status/500?Retry-After=3600"), None
    else:
        channel = hook(settings={"from_payload": "url"})
        payload = json.dumps({"url": f"{receiver.url}/status/429?Retry-After=3600"})
    processor("--allow-network", "127.0.0.0/8")
    for _ in range(2):
        results(db, notify(db, channel, payload))
    assert len(receiver.requests) == 2
