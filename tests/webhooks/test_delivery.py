"""Webhooks from a real Processor to real servers on loopback."""

import base64
import json
import re
import socket
import ssl
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from pg_relay import webhook_key
from tests.jobs import (
    call,
    claim,
    column,
    due_job,
    history,
    notify,
    poll,
    queue_row,
    results,
    schedule,
    statuses,
    value,
)
from tests.support import wait_for
from tests.webhooks.receiver import MALFORMED, Receiver

KEY, NEW_KEY = ("whsec_" + base64.b64encode(bytes(range(first, first + 32))).decode() for first in (0, 100))


@pytest.fixture
def closed_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def tls_receiver(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return Receiver(context)


def only(db, event):
    (row,) = history(db, event)
    return row


def test_requests_are_as_the_channel_says_and_the_reference_library_verifies_them(
    db, processor, receiver, hook
):
    payload = '{"city": "Zürich", "literal": "${KEY}"}'
    signed = notify(db, hook(f"{receiver.url}/signed?at=09%3A00&a=%7e", {"secret": "${KEY}"}), payload)
    notify(db, hook(f"{receiver.url}/rotating", {"secret": "${both}"}), "{}")
    headers = {"content-type": "text/plain", "Authorization": "Bearer ${TOKEN}", "User-Agent": "mine"}
    notify(db, hook(f" {receiver.url}/put/ä b ", {"Method": " put", "headers": headers}), "plain")
    login = f"HTTP://me@x:p%40ß€@LOCALHOST:{receiver.port}"
    notify(db, hook(f"{login}/typed 100%?sig=a%2Fb%3A&q={{ü}}#top", {"headers": {"X-Unset": None}}))
    notify(db, hook(f"{login}/both", {"headers": {"authorization": "mine"}}))
    due_job(db, channel=hook(f"{receiver.url}/ping", {"method": "GET"}), payload=None, detached=True)
    secrets = {"KEY": KEY + "\n", "BOTH": f"{KEY} {NEW_KEY}", "TOKEN": "t0ken"}
    process = processor("--once", env={f"PG_RELAY_SECRET_{name}": text for name, text in secrets.items()})
    assert process.wait() == 0
    assert "Unclosed" not in process.log_text()

    (request,) = receiver.seen("/signed?at=09%3A00&a=%7e")
    assert (request.method, request.headers["Content-Type"]) == ("POST", "application/json")
    assert Webhook(KEY).verify(request.body, dict(request.headers)) == json.loads(payload)
    with pytest.raises(WebhookVerificationError):
        Webhook(NEW_KEY).verify(request.body, dict(request.headers))
    row = only(db, signed)
    assert (row.status, row.command_tag, row.detail, row.message) == ("ok", "HTTP 200", "thanks", None)

    (request,) = receiver.seen("/rotating")
    assert [Webhook(key).verify(request.body, dict(request.headers)) for key in (KEY, NEW_KEY)] == [{}, {}]
    (request,) = receiver.seen("/put/%C3%A4%20b")
    assert (request.method, request.body, request.headers["webhook-signature"]) == ("PUT", b"plain", None)
    assert [request.headers.get_all(name) for name in headers] == [["text/plain"], ["Bearer t0ken"], ["mine"]]
    (request,) = receiver.seen("/typed")
    assert (request.path, request.headers["X-Unset"]) == ("/typed%20100%25?sig=a%2Fb%3A&q=%7B%C3%BC%7D", None)
    assert request.headers["Authorization"] == "Basic " + base64.b64encode("me@x:p@ß€".encode()).decode()
    assert receiver.seen("/both")[0].headers.get_all("Authorization") == ["mine"]
    (request,) = receiver.seen("/ping")
    assert (request.method, request.body, request.headers["Content-Type"]) == ("GET", b"", None)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 6


def test_each_kind_of_answer_gets_its_audit_row(db, processor, receiver, hook, closed_url, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with (
        tls_receiver(authority, "127.0.0.1") as trusted,
        tls_receiver(authority, "elsewhere.example") as misnamed,
        tls_receiver(trustme.CA(), "127.0.0.1") as stranger,
    ):
        at = receiver.url
        expected = {
            trusted.url: ("ok", "HTTP 200", "^$", "thanks"),
            misnamed.url: ("error", None, "certificate is not trusted: .*mismatch", None),
            stranger.url: ("error", None, "certificate is not trusted: .*issuer", None),
            closed_url: ("error", None, "cannot connect to the endpoint: Connection refused", None),
            f"{at}/status/202": ("ok", "HTTP 202", "^$", "the answer"),
            f"{at}/status/503": ("error", "HTTP 503", "answered HTTP 503", "the answer"),
            f"{at}/status/307?Location=/moved": ("error", "HTTP 307", "answered HTTP 307", "the answer"),
            f"{at}/binary": ("error", "HTTP 500", "answered HTTP 500", "?\ufffd\ufffd"),
            f"{at}/endless/200": ("ok", "HTTP 200", "^$", "x" * 4096),
            f"{at}/endless/500": ("error", "HTTP 500", "answered HTTP 500", "x" * 4096),
            f"{at}/endless-headers": ("ok", "HTTP 200", "^$", None),
            f"{at}/garbage": ("error", None, "not valid HTTP", None),
            f"{at}/hang-up": ("error", None, "closed before the endpoint answered", None),
        }
        events = {url: notify(db, hook(url), "{}") for url in expected}
        slow_body = notify(db, hook(f"{at}/drip/body"), "{}")
        process = processor(env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
        for url, (status, tag, words, detail) in expected.items():
            (row,) = results(db, events[url])
            assert (row.status, row.command_tag, row.detail) == (status, tag, detail), url
            assert re.search(words, row.message or ""), url
        assert (len(trusted.requests), misnamed.requests, stranger.requests) == (1, [], [])

    stalled = [notify(db, hook(f"{at}/{path}", timeout="0.5 s"), "{}") for path in ("drip/headers", "silent")]
    assert [results(db, event)[0].message for event in stalled] == ["timed out after 0.5 s"] * 2
    (row,) = results(db, slow_body)
    assert (row.status, set(row.detail)) == ("ok", {"x"})
    assert receiver.seen("/moved") == []
    assert not any(request.headers["Cookie"] for request in receiver.requests)
    if (status := Path(f"/proc/{process.pid}/status")).exists():
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status.read_text())[1]) < 120_000


def test_a_status_decides_whatever_follows_it(db, processor, receiver, hook):
    paths = ["big-header/200/9000", "big-header/200/200000", *(f"raw/{name}" for name in MALFORMED)]
    events = [notify(db, hook(f"{receiver.url}/{path}", max_retries=2, retry_delay="0")) for path in paths]
    busy = notify(db, hook(f"{receiver.url}/big-header/503/9000", max_retries=2, retry_delay="0"))
    assert processor("--once").wait() == 0
    assert [statuses(db, event) for event in events] == [["ok"]] * len(paths)
    assert (only(db, events[0]).detail, only(db, busy).command_tag) == ("thanks", "HTTP 503")
    assert len(receiver.requests) == len(paths) + 1


@pytest.mark.parametrize("path", ["once-a-connection", "late-body"])
def test_a_kept_connection_that_has_gone_bad_costs_no_attempt(db, processor, receiver, hook, path):
    channel = hook(f"{receiver.url}/{path}", max_retries=0)
    events = [notify(db, channel, str(number), concurrency_key="in turn") for number in range(4)]
    assert processor("--once").wait() == 0
    assert [statuses(db, event) for event in events] == [["ok"]] * 4
    assert [request.body for request in receiver.requests] == [b"0", b"1", b"2", b"3"]


def test_a_secret_in_a_urls_login_may_hold_any_character(db, processor, receiver, hook):
    notify(db, hook(f"http://127.0.0.1:${{PASSWORD}}@127.0.0.1:{receiver.port}/in"), "{}")
    assert processor("--once", env={"PG_RELAY_SECRET_PASSWORD": "1/a?b#c@d%21"}).wait() == 0
    (request,) = receiver.seen("/in")
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"127.0.0.1:1/a?b#c@d!"


def test_retries_keep_their_id_and_heed_retry_after_and_410(db, processor, receiver, hook):
    def send(path):
        return notify(db, hook(f"{receiver.url}/status/{path}", max_retries=2, retry_delay="0"), "{}")

    failing, gone, limited = send("500"), send("410"), send("429?Retry-After=7200")
    dated = send("503?Retry-After=" + quote("Fri, 01 Jan 9999 00:00:00 GMT"))
    assert processor("--once").wait() == 0
    assert statuses(db, failing) == ["error"] * 3
    assert len({request.headers["webhook-id"] for request in receiver.seen("/status/500")}) == 1
    assert (only(db, gone).command_tag, queue_row(db, gone).resolution) == ("HTTP 410", "failed")
    for event, wait in (limited, timedelta(hours=2)), (dated, timedelta(days=365)):
        assert queue_row(db, event).run_at - only(db, event).finished_at == wait


def test_a_secret_reaches_no_table_log_or_error(db, processor, receiver, hook, closed_url):
    mark = "Zq7xW2kP9vLm4Rt8"
    secrets = {
        "URL": f"{receiver.url}/echo/{mark}?k={mark}",
        "GARBLED": f"{receiver.url}/garbage/{mark}",
        "CLOSED": f"{closed_url}/{mark}",
        "TOKEN": mark,
        "BROKEN": f"{mark}\r\nX-Evil: 1",
        "NO_KEY": f"whsec_{mark}!",
        "NO_URL": f"http://[{mark}",
    }
    bearer = {"headers": {"Authorization": "Bearer ${TOKEN}"}}
    sent = [
        notify(db, hook("${URL}"), "{}"),
        notify(db, hook(f"{receiver.url}/echo", bearer), "{}"),
        notify(db, hook(f"{receiver.url}/echo/${{TOKEN}}"), "x" * (4096 - len("/echo/") - 3)),
        notify(db, hook(f"http://me:${{TOKEN}}@127.0.0.1:{receiver.port}/echo"), "{}"),
        notify(db, hook("${GARBLED}"), "{}"),
    ]
    unsent = [
        notify(db, hook("${CLOSED}"), "{}"),
        notify(db, hook("${NO_URL}"), "{}"),
        notify(db, hook(receiver.url, {"headers": {"X-Token": "${BROKEN}"}}), "{}"),
        notify(db, hook(receiver.url, {"secret": "${NO_KEY}"}), "{}"),
    ]
    environment = {f"PG_RELAY_SECRET_{name}": text for name, text in secrets.items()}
    process = processor("--once", "--log-level", "debug", env=environment)
    assert process.wait() == 0
    assert [statuses(db, event) for event in sent + unsent] == [["error"]] * 9
    assert len(receiver.requests) == len(sent)
    assert "Authorization: Bearer [secret]\n" in only(db, sent[1]).detail
    assert only(db, sent[2]).detail.endswith("x/echo/[secret]")
    assert "Authorization: Basic [secret]\n" in only(db, sent[3]).detail
    assert "PG_RELAY_SECRET_NO_KEY" in only(db, unsent[3]).message

    tables = column(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'pgrelay'")
    stored = [row for table in tables for row in column(db, f"SELECT t::text FROM pgrelay.{table} AS t")]
    assert [text for text in [*stored, process.log_text()] if mark[:6] in text or mark[-6:] in text] == []


def test_a_row_waits_for_a_processor_that_can_run_it(db, processor, receiver, hook):
    plain = notify(db, hook(receiver.url), "{}")
    secret = notify(db, hook(receiver.url, {"headers": {"X-Token": "${TOKEN}"}}), "{}")
    variable = notify(db, hook(receiver.url, {"headers": {"X-Home": "${PATH}"}}), "{}")
    call(db, "register_channel", "mail", "email", '{"from_payload": ["to"]}')
    notify(db, "mail", '{"to": "ann@example.com"}')
    assert (claim(db), list(poll(db, workers=8).runs)) == ([], [])

    assert (processor("--once", "--deliveries", 0).wait(), receiver.requests) == (0, [])
    assert processor("--once", env={"PG_RELAY_SECRET_TOKEN": ""}).wait() == 0
    assert [statuses(db, event) for event in (plain, secret, variable)] == [["ok"], [], []]
    assert processor("--once", env={"PG_RELAY_SECRET_TOKEN": "t0ken"}).wait() == 0
    assert [statuses(db, event) for event in (secret, variable)] == [["ok"], []]


def test_proxy_variables_apply_except_to_a_channel_that_takes_urls(db, processor, receiver, hook):
    with Receiver() as proxy, Receiver() as exempt:
        notify(db, hook(f"{receiver.url}/proxied"), "{}")
        notify(db, hook(f"{exempt.url}/exempt"), "{}")
        notify(db, hook(None, {"from_payload": ["url"]}), json.dumps({"url": f"{receiver.url}/direct"}))
        variables = {"http_proxy": f"me:pw@127.0.0.1:{proxy.port}", "no_proxy": f"127.0.0.0/8:{exempt.port}"}
        assert processor("--once", "--allow-network", "127.0.0.1", env=variables).wait() == 0
    paths = [[request.path for request in server.requests] for server in (proxy, exempt, receiver)]
    assert paths == [[f"{receiver.url}/proxied"], ["/exempt"], ["/direct"]]
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_a_url_from_a_payload_cannot_reach_loopback(db, processor, receiver, hook):
    channel = hook(f"{receiver.url}/own", {"from_payload": ["url"]})
    processor()
    # The channel's own url is an admin's choice, and leaves a connection open that a payload's must not use.
    assert results(db, notify(db, channel, '{"body": "[]"}'))[0].status == "ok"
    hosts = ["127.0.0.1", "localhost", "LOCALHOST", "2130706433", "0x7f.1", "0177.0.0.1", "127.1"]
    hosts += ["[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "me:pw@127.0.0.1", "１２７.０.０.１"]
    events = [notify(db, channel, json.dumps({"url": f"http://{host}:{receiver.port}/"})) for host in hosts]
    rows = [results(db, event)[0] for event in events]
    assert {row.status for row in rows} == {"error"}
    assert all("public address" in row.message and "--allow-network" in row.hint for row in rows[:3])
    assert (receiver.connections, [request.body for request in receiver.requests]) == (1, [b"[]"])


def test_an_allowed_network_gets_the_body_unexpanded_and_no_redirect_is_followed(
    db, processor, receiver, hook
):
    channel = hook(None, {"from_payload": ["url"], "secret": "${KEY}"})
    sent = notify(db, channel, json.dumps({"url": f"{receiver.url}/to/${{KEY}}", "body": '"${KEY}"'}))
    moved = notify(db, channel, json.dumps({"url": f"{receiver.url}/status/302?Location=/moved"}))
    environment = {"PG_RELAY_SECRET_KEY": KEY, "PG_RELAY_ALLOW_NETWORK": "127.0.0.2/32, 127.0.0.1/32"}
    assert processor("--once", env=environment).wait() == 0
    (request,) = receiver.seen("/to/$%7BKEY%7D")
    key = webhook_key(KEY, f"{receiver.url}/to/${{KEY}}")
    assert Webhook(key).verify(request.body, dict(request.headers)) == "${KEY}"
    assert (statuses(db, sent), only(db, moved).command_tag) == (["ok"], "HTTP 302")
    assert len(receiver.requests) == 2


def test_a_channel_that_takes_fields_is_told_of_failures_and_successes(db, processor, receiver, hook):
    told = hook(f"{receiver.url}/told", {"from_payload": ["url"]})
    notify(db, hook(f"{receiver.url}/status/410", max_retries=3, on_failure=told), '{"order": 1}')
    due_job(db, "bad", payload="SELECT 1 / 0", on_failure=told)
    due_job(db, "good", payload="SELECT 1", on_success=told)
    assert processor("--once").wait() == 0
    notices = [json.loads(request.body) for request in receiver.seen("/told")]
    assert sorted(each.get("job") or each["payload"] for each in notices) == ["bad", "good", '{"order": 1}']


def test_a_payload_that_no_longer_suits_its_channel_fails_for_good(db, processor, receiver, hook):
    channel = hook(receiver.url)
    event = notify(db, channel, '{"order": 1}')
    action = json.dumps({"url": receiver.url, "from_payload": ["url"]})
    call(db, "register_channel", channel, "webhook", action, max_retries=5, retry_delay="0")
    assert processor("--once").wait() == 0
    assert '"order"' in only(db, event).message
    assert (queue_row(db, event).resolution, receiver.requests) == ("failed", [])


def test_a_webhook_that_a_killed_processor_had_sent_is_sent_again_with_its_id(db, processor, receiver, hook):
    channel = hook(f"{receiver.url}/silent")
    event = due_job(db, channel=channel, payload="{}", detached=True)
    first = processor()
    wait_for(lambda: receiver.requests)
    assert value(db, "SELECT deadline_at - launched_at FROM pgrelay.lease") == timedelta(seconds=30)
    call(db, "register_channel", channel, "webhook", json.dumps({"url": receiver.url}))
    first.kill()
    processor()
    assert [row.status for row in results(db, event, 2)] == ["interrupted", "ok"]
    before, after = (request.headers["webhook-id"] for request in receiver.requests)
    assert before == after


def test_endpoints_that_never_answer_hold_up_no_other_endpoint_and_no_job(db, processor, receiver, hook):
    """Nothing times out here, so whatever runs has found room beside the hung requests."""
    hung = [hook(f"{receiver.url}/silent", timeout="1 hour") for _ in range(5)]
    db.execute("SELECT count(pgrelay.notify(%s, '{}')) FROM generate_series(1, 10000)", [hung[0]])
    processor()
    wait_for(lambda: len(receiver.requests) >= 130)
    jobs = (
        "SELECT pgrelay.schedule_once('hung' || n, now(), p_channel := %s) FROM generate_series(1, 100) AS n"
    )
    for sql, channel in [
        (jobs, hung[1]),
        *[("SELECT pgrelay.notify(%s) FROM generate_series(1, 100)", channel) for channel in hung[2:]],
    ]:
        db.execute(sql, [channel])
        wait_for(partial(value, db, "SELECT count(*) FROM pgrelay.lease WHERE channel = %s", channel))

    healthy, job = hook(receiver.url), schedule(db, spec="1 second")
    events = [notify(db, healthy, "{}") for _ in range(20)]
    assert {results(db, event)[0].status for event in events} == {"ok"}
    assert [row.status for row in results(db, job, 2)[:2]] == ["ok", "ok"]
    backends = (
        "SELECT count(*) FROM pg_stat_activity WHERE usename = 'pgrelay' AND datname = current_database()"
    )
    assert value(db, backends) < 10
