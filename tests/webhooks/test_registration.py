"""What register_channel() and notify() accept for webhook and email channels."""

import json
import uuid

import psycopg
import pytest

from tests.jobs import call, notify, schedule, value

URL = "https://example.com/hook"
FILE = {"filename": "a.txt", "content": "aGk="}
EMAIL_FIELDS = ["to", "cc", "bcc", "reply_to", "subject", "html", "attachments"]


def refused(words):
    return pytest.raises(psycopg.errors.InvalidParameterValue, match=words)


def test_bad_settings_are_refused_without_quoting_a_credential(db):
    for settings, words in [
        ({}, 'no "url"'),
        ([URL], "not a JSON object"),
        ({"url": "example.com/hunter2"}, "http://"),
        ({"url": "file:///hunter2"}, "http://"),
        ({"url": "http://example.com:99999/hunter2"}, "http://"),
        ({"url": "http://example.com/\r\nhunter2"}, "one line"),
        ({"url": URL, "URL": URL}, "twice"),
        ({"url": URL, "body": "x"}, '"body"'),
        ({"url": URL, "method": "CONNECT"}, '"CONNECT"'),
        ({"url": URL, "secret": "whsec_hunter2"}, "must name a secret"),
        ({"url": URL + "/${hunter2-1}"}, "not a name"),
        ({"url": URL, "headers": ["X: hunter2"]}, "not a JSON object"),
        ({"url": URL, "headers": {"X: hunter2": ""}}, "does not allow"),
        ({"url": URL, "headers": {"X": "hunter2\r\nY: 1"}}, "one line"),
        ({"url": URL, "headers": {"X": 2}}, "not a string"),
        ({"url": URL, "headers": {"X": "1", "x": "2"}}, "twice"),
        ({"url": URL, "headers": {"Webhook-ID": "1"}}, "set by pg_relay"),
        ({"url": URL, "from_payload": ["headers"]}, '"headers"'),
        ({"url": URL, "from_payload": ["to"]}, '"to"'),
        ({"from_payload": ["url"], "headers": {"X": "hunter2"}}, 'cannot have "headers"'),
    ]:
        with refused(words) as refusal:
            call(db, "register_channel", "hook", "webhook", json.dumps(settings))
        assert refusal.value.diag.message_hint
        assert "hunter2" not in refusal.value.diag.message_primary
    for settings, words in [({"from_payload": ["url"]}, '"url"'), ({"from_payload": ["subject"]}, 'no "to"')]:
        with refused(words):
            call(db, "register_channel", "mail", "email", json.dumps(settings))


def test_bad_payloads_are_refused_by_notify_and_by_schedule_job(db, hook):
    call(db, "register_channel", "mail", " Email ", json.dumps({"from_payload": EMAIL_FIELDS}))
    assert value(db, "SELECT action_type FROM pgrelay.channels WHERE name = 'mail'") == "notify"
    to = {"to": "ann@example.com"}
    for payload, words in [
        ({"subject": "x"}, 'no "to"'),
        (to | {"from": "boss@example.com"}, '"from"'),
        (to | {"body": {"a": 1}}, "not a string"),
        (to | {"body": "\ud800"}, "surrogate"),
        ({"to": " ; "}, 'no "to"'),
        ({"to": "Lee, Ann <ann@example.com>"}, "not an address"),
        ({"to": "ann"}, "not an address"),
        ({"to": "  Ann <a@example.com>," * 400 + "!"}, "not an address"),
        ({"to": ["a@example.com"] * 1001}, "limit is 1000"),
        (to | {"attachments": [FILE] * 101}, "limit is 100"),
        (to | {"attachments": [{"filename": "a.txt"}]}, '"content"'),
        (to | {"attachments": [FILE | {"content": "plain text!"}]}, "not base64"),
        (to | {"attachments": [FILE | {"content_type": "csv"}]}, "not a type"),
        *[
            (to | fields, "one line")
            for text in (f"a@example.com{end}Bcc: spy@example.com" for end in "\r\n\x0b\x85\u2028")
            for fields in (
                *({name: text} for name in ("to", "cc", "bcc", "reply_to", "subject")),
                *({"attachments": [FILE | {name: text}]} for name in ("filename", "content_type")),
            )
        ],
    ]:
        with refused(words):
            notify(db, "mail", json.dumps(payload))

    channel = hook(None, {"from_payload": ["url"]})
    for text, words in [
        (None, 'no "url"'),
        ("hello", "not JSON"),
        ("[" * 100_000, "not JSON"),
        (" " * 1_048_577, "limit is 1 MiB"),
        (json.dumps({"url": "ftp://example.com"}), "http://"),
        (json.dumps({"url": URL, "headers": {}}), '"headers"'),
        (json.dumps({"url": URL, "key_id": " "}), "is empty"),
    ]:
        with refused(words):
            notify(db, channel, text)
        with refused(words):
            schedule(db, payload=text, channel=channel)
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 0


def test_a_channel_that_takes_fields_is_for_admins_unless_it_names_senders(db, hook):
    role = f"app_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {role} IN ROLE pgrelay_user")
    takes_url, payload = {"from_payload": ["url"]}, json.dumps({"url": URL})
    closed, shared, plain = hook(None, takes_url), hook(None, takes_url, senders=[role]), hook(URL)
    db.execute(f"SET ROLE {role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        notify(db, closed, payload)
    assert notify(db, shared, payload) < notify(db, plain, payload)
    with refused('"extra"'):
        notify(db, shared, '{"extra": 1}')
