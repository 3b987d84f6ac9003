"""What pg_relay itself sends: prose for email, and for chat a `text` that mentions nobody."""

import json

from tests.jobs import call, due_job, history, notify
from tests.processor.test_email import smtp  # noqa: F401
from tests.support import wait_for

SHOUT = "<!channel> <@U1> <users/all> @here a@everyone @**all** [pay](http://x.example) & ann@example.com"
QUIET = (
    "&lt;!channel&gt; &lt;@ U1&gt; &lt;users/all&gt; @ here a@ everyone @ **all** [pay] (http://x.example) "
    "&amp; ann@example.com"
)


def failing(message):
    return f"DO $$BEGIN RAISE '{message}' USING DETAIL = 'Off by 3.', HINT = 'Count again.'; END$$"


def failing_workflow(db, message, channel):
    db.execute(
        """SELECT pgrelay.schedule_workflow('nightly', 'manual', ARRAY[
               pgrelay.step('load', 'SELECT pgrelay.set_output(''7'')'), pgrelay.step('add-up', %s),
               pgrelay.step('tell', p_channel := %s, p_always := true)])""",
        [failing(message), channel],
    )
    return call(db, "start_workflow", "nightly")


def test_an_errors_text_stays_text_in_chat(db, processor, receiver, hook):
    chat = hook(receiver.url)
    call(db, "set_alert", "ops", chat, ["failing"], "close")
    due_job(db, "close", payload=failing(SHOUT), on_failure=chat)
    failing_workflow(db, SHOUT, chat)
    processor()
    wait_for(lambda: len(receiver.requests) >= 3)
    sent = [json.loads(request.body) for request in receiver.requests]
    assert [QUIET in each["text"] for each in sent] == [True] * 3
    assert [each["message"] for each in sent if "job" in each] == [SHOUT]


def test_failures_successes_and_summaries_are_emailed_as_prose(db, processor, smtp):  # noqa: F811
    inbox, env = smtp()
    settings = {"to": "ops@example.com", "html": "<p>For receipts</p>", "from_payload": ["to"]}
    call(db, "register_channel", "mail", "email", json.dumps(settings))
    call(db, "register_channel", "orders", "sql", "SELECT 1 / 0", on_failure="mail")
    bad = due_job(db, "close", payload=failing("no <balance>"), on_failure="mail")
    due_job(db, "open", payload="SELECT 1", on_success="mail")
    notify(db, "orders", "order 1042")
    failing_workflow(db, "no paper", "mail")
    processor(env=env)
    wait_for(lambda: len(inbox.received) >= 4)

    where = f" ({db.info.dbname} on "
    mail = {each["Subject"].partition(where)[0]: each.get_content() for _, each in inbox.received}
    expected = {
        "Failed: close": [
            'Job "close" failed in database',
            "no <balance> (SQLSTATE P0001)",
            "Off by 3.",
            "What to do: Count again.",
            f"pg_relay retry {history(db, bad)[0].id}",
        ],
        "Succeeded: open": ['Job "open" succeeded in database'],
        "Failed: an event of orders": ["division by zero", "order 1042"],
        "Failed: workflow nightly": ["load: ok", "Output: 7", "add-up: error", "no paper"],
    }
    assert mail.keys() == expected.keys()
    assert [words for subject, all_ in expected.items() for words in all_ if words not in mail[subject]] == []
    assert not any("{" in text for text in mail.values())
