"""`notify` channels, against a real SMTP server on loopback."""

import asyncio
import base64
import email
import email.policy
import json
import shlex
import socket
import ssl
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from pg_relay.processor.executors.email import sender as executor
from pg_relay.processor.executors.email import session
from pg_relay.processor.executors.email.message import checked_sender
from pg_relay.sandbox.server import free_port
from tests.docs.pages import delegated
from tests.jobs import call, due_job, history, notify, queue_row, results, statuses
from tests.support import wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Inbox:
    def __init__(self, replies):
        self.replies = list(replies)
        self.received = []
        self.senders = []
        self.sessions = []

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        self.senders.append(envelope.mail_from)
        self.sessions.append(session)
        return self.replies.pop(0) if self.replies else "250 OK"


class RudeInbox(Inbox):
    async def handle_QUIT(self, server, session, envelope):
        await asyncio.Event().wait()


class LimitedInbox(Inbox):
    """Takes two recipients in a transaction, and none at full.example."""

    async def handle_RCPT(self, server, session, envelope, address, options):
        if len(envelope.rcpt_tos) == 2 or address.endswith("@full.example"):
            return "552 too many recipients"
        envelope.rcpt_tos.append(address)
        return "250 OK"


class SlowInbox(Inbox):
    async def handle_DATA(self, server, session, envelope):
        await asyncio.sleep(0.2)
        return await super().handle_DATA(server, session, envelope)


@pytest.fixture
def smtp(tmp_path):
    """Starts a server. Returns its inbox and the environment of a Processor that uses and trusts it."""
    with ExitStack() as stack:

        def start(
            scheme="smtp", replies=(), certified="127.0.0.1", password="p%40ss", inbox_type=Inbox, **more
        ):
            inbox, port, options, login = inbox_type(replies), free_port(), {}, ""
            authority = trustme.CA()
            authority.cert_pem.write_to_path(tmp_path / "ca.pem")
            if scheme != "smtp":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                authority.issue_cert(certified).configure_cert(context)
                login = f"relay:{password}@"
                options = {
                    "ssl_context" if scheme == "smtps" else "tls_context": context,
                    "auth_required": True,
                    "auth_require_tls": scheme != "smtps",
                    "authenticator": lambda *args: AuthResult(
                        success=tuple(args[-1]) in [(b"relay", b"p@ss"), (b"relay", "pä§".encode())],
                        handled=False,
                    ),
                }
            controller = Controller(inbox, "127.0.0.1", port, ready_timeout=60, **options | more)
            controller.start()
            stack.callback(controller.stop)
            return inbox, environment(f"{scheme}://{login}127.0.0.1:{port}") | {
                "SSL_CERT_FILE": str(tmp_path / "ca.pem")
            }

        yield start


def environment(url):
    return {"PG_RELAY_SMTP_URL": url, "PG_RELAY_SMTP_FROM": "db@example.com"}


def mail_channel(db, settings=None, **options):
    settings = {"to": "ops@example.com"} | (settings or {})
    call(
        db,
        "register_channel",
        "mail",
        "notify",
        json.dumps(settings),
        **{"retry_delay": "0", "max_retries": 0} | options,
    )


@pytest.mark.parametrize("scheme", ["smtp", "smtp+starttls", "smtps"])
def test_email_is_delivered(db, processor, smtp, scheme):
    inbox, env = smtp(scheme)
    mail_channel(db, {"cc": ['"Lee, Ann" <ann@example.com>'], "subject": "Clôture"})
    event = notify(db, "mail", "Terminé\n.\nstill the body")
    processor("--once", env=env).wait()
    ((recipients, message),) = inbox.received
    assert recipients == ["ops@example.com", "ann@example.com"]
    assert (message["From"], message["Subject"]) == ("db@example.com", "Clôture")
    assert message.get_content().splitlines() == ["Terminé", ".", "still the body"]
    assert statuses(db, event) == ["ok"]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"certified": "elsewhere.example"}, "certificate"), ({"password": "hunter2"}, "535")],
)
def test_a_wrong_certificate_or_password_sends_nothing(db, processor, smtp, options, words):
    inbox, env = smtp("smtp+starttls", **options)
    mail_channel(db)
    event = notify(db, "mail", "x")
    process = processor("--once", env=env)
    process.wait()
    (row,) = history(db, event)
    assert (row.status, words in row.message, inbox.received) == ("error", True, [])
    assert "hunter2" not in row.message + process.log_text()


def test_4xx_is_retried_with_the_same_message_id_and_5xx_is_final(db, processor, smtp):
    inbox, env = smtp(replies=["451 later", "550 never"])
    mail_channel(db, max_retries=5)
    event = notify(db, "mail", "x")
    processor(env=env)
    assert [row.message[-9:] for row in results(db, event, 2)] == ["451 later", "550 never"]
    assert queue_row(db, event).resolution == "failed"
    results(db, notify(db, "mail", "x"))
    first, retried, other = (message["Message-ID"] for _, message in inbox.received)
    assert first == retried != other


def test_no_payload_subject_or_job_name_adds_a_header_or_a_recipient(db, processor, smtp):
    inbox, env = smtp()
    injection = "x\r\nBcc: spy@example.com\r\n\r\n.\r\nRCPT TO:<spy@example.com>"
    mail_channel(db)
    encoded = "=?utf-8?q?x=0D=0ABcc:_spy@example.com?="
    call(
        db, "register_channel", "encoded", "notify", json.dumps({"to": "ops@example.com", "subject": encoded})
    )
    due_job(db, injection, payload=injection, channel="mail")
    due_job(db, encoded, channel="mail")
    notify(db, "encoded", injection)
    processor("--once", env=env).wait()
    assert [(to, message["Bcc"]) for to, message in inbox.received] == [(["ops@example.com"], None)] * 3


def test_an_unreachable_server_loses_nothing(db, processor, smtp):
    mail_channel(db, max_retries=1)
    event = notify(db, "mail", "kept")
    processor("--once", env=environment(f"smtp://127.0.0.1:{free_port()}")).wait()
    assert ["refused" in row.message for row in history(db, event)] == [True, True]
    call(db, "retry", history(db, event)[-1].id)
    processor("--once").wait()
    assert "PG_RELAY_SMTP_URL" in history(db, event)[-1].hint

    inbox, env = smtp()
    call(db, "retry", history(db, event)[-1].id)
    processor("--once", env=env).wait()
    assert [message.get_content().strip() for _, message in inbox.received] == ["kept"]


def test_a_silent_server_times_out_and_is_retried(db, processor):
    mail_channel(db, max_retries=1, timeout="0.3 s")
    event = notify(db, "mail", "x")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        processor(env=environment(f"smtp://127.0.0.1:{silent.getsockname()[1]}"))
        wait_for(lambda: queue_row(db, event).resolution == "failed")
    assert [row.message for row in history(db, event)] == ["timed out after 0.3 s"] * 2


def test_the_body_is_the_payload_even_where_a_line_starts_with_from(db, processor, smtp):
    inbox, env = smtp()
    mail_channel(db)
    body = "From today:\n.\nFrom Zürich, 3 orders\n"
    notify(db, "mail", body)
    assert processor("--once", env=env).wait() == 0
    assert inbox.received[0][1].get_content().splitlines() == body.splitlines()


def test_an_accepted_email_is_sent_even_if_the_server_never_says_goodbye(db, processor, smtp):
    inbox, env = smtp(inbox_type=RudeInbox)
    mail_channel(db, timeout="20 s")
    event = notify(db, "mail", "x")
    assert processor("--once", env=env).wait() == 0
    assert (statuses(db, event), len(inbox.received)) == (["ok"], 1)


@pytest.mark.parametrize("sender", ["db@", "pg relay", "a@example.com, b@example.com"])
def test_a_sender_that_is_no_address_is_refused_at_the_start(processor, sender):
    process = processor("--once", "--smtp-from", sender)
    assert (process.wait(), "--smtp-from" in process.log_text()) == (2, True)


@pytest.fixture
def attempt(monkeypatch):
    """One delivery with that environment, without a Processor. Returns its report."""

    def attempt(env, sender="db@example.com", timeout=300, **settings):
        monkeypatch.setenv("SSL_CERT_FILE", env["SSL_CERT_FILE"])
        action = json.dumps({"to": "ops@example.com"} | settings)
        run = SimpleNamespace(
            action=action,
            payload="x",
            channel="mail",
            job_name=None,
            subject=None,
            attachment=None,
            message_key="k",
            timeout_seconds=timeout,
        )
        server = session.SmtpServer.from_url(env["PG_RELAY_SMTP_URL"])
        return asyncio.run(executor.Sender(server, checked_sender(sender)).deliver(run, set()))

    return attempt


def test_whatever_comes_before_the_senders_address_is_its_name(smtp, attempt):
    inbox, env = smtp()
    names = ["Acme, Inc.", "[prod] DB", "ops@acme: (EU); 2", 'The "main" DB', "Zürich, DB"]
    for typed in [*names, '"Lee, Ann"']:
        assert attempt(env, f"{typed} <db@example.com>").status == "ok"
    assert set(inbox.senders) == {"db@example.com"}
    assert [mail["From"].addresses[0].display_name for _, mail in inbox.received] == [*names, "Lee, Ann"]


def test_a_slow_server_has_all_of_the_runs_timeout(smtp, attempt, monkeypatch):
    _, env = smtp(inbox_type=SlowInbox)
    monkeypatch.setattr(executor, "SILENCE_SECONDS", 0.05)
    assert attempt(env, timeout=900).status == "ok"
    assert "Timed out" in attempt(env, timeout=None).message


@pytest.mark.parametrize("password", ["pä§", "p%C3%A4%C2%A7"])
def test_a_password_need_not_be_ascii(smtp, attempt, password):
    assert attempt(smtp("smtps", password=password)[1]).status == "ok"


def test_a_refused_or_missing_login_is_retried(smtp, attempt):
    _, env = smtp("smtps", password="wröng")
    anonymous = env | {"PG_RELAY_SMTP_URL": env["PG_RELAY_SMTP_URL"].replace("relay:wröng@", "")}
    for report, code in [(attempt(env), "535"), (attempt(anonymous), "530")]:
        assert (code in report.message, report.final, "ö" in report.message) == (True, False, False)


def test_recipients_over_the_servers_limit_each_get_the_email_once(smtp, attempt):
    inbox, env = smtp(inbox_type=LimitedInbox)
    team = [f"{name}@example.com" for name in "abcde"]
    assert attempt(env, to=team).status == "ok"
    assert [to for to, _ in inbox.received] == [team[:2], team[2:4], team[4:]]
    report = attempt(env, to="ops@full.example")
    assert ("552" in report.message, report.final) == (True, True)


def test_international_domains_need_no_smtputf8(smtp, attempt):
    inbox, env = smtp(enable_SMTPUTF8=False)
    report = attempt(env, "db@bücher.example", to="Jörg <ops@Bücher.example>", cc="ops@straße.example")
    assert (report.status, inbox.senders) == ("ok", ["db@xn--bcher-kva.example"])
    assert inbox.received[0][0] == ["ops@xn--bcher-kva.example", "ops@xn--strae-oqa.example"]
    assert "SMTPUTF8" in attempt(env, to="jörg@example.com").message
    assert attempt(smtp()[1], to="jörg@example.com").status == "ok"


def test_a_processor_without_smtp_settings_leaves_email_to_one_that_has_them(db, processor, smtp):
    inbox, env = smtp()
    mail_channel(db)
    sender = processor(env=env)
    processor()
    wait_for(lambda: call(db, "health")[0].processors == 2)
    for event in [notify(db, "mail", str(number)) for number in range(20)]:
        assert [row.status for row in results(db, event)] == ["ok"]
    assert len(inbox.received) == 20

    assert sender.stop() == 0
    assert "PG_RELAY_SMTP_URL" in results(db, notify(db, "mail", "x"))[0].hint


def test_an_email_from_a_payload_arrives_whole(db, processor, smtp):
    inbox, env = smtp()
    listed = ["to", "CC", "bcc", "reply-to", "subject", "html", "attachments"]
    mail_channel(db, {"cc": "archive@example.com", "subject": "Notice", "from_payload": listed})
    report = bytes(range(256)) * 1000
    encoded = "=?utf-8?q?x=0D=0ABcc:_spy@example.com?="
    fields = {
        "to": "Jörg <joerg@example.com>",
        "cc": None,
        "bcc": ["audit@example.com"],
        "reply_to": "help@example.com",
        "subject": "Reçu",
        "body": "Thank you",
        "html": "<p>Thank <b>you</b></p>",
        "attachments": [
            {"filename": "März.pdf", "content": base64.encodebytes(report).decode()},
            {"filename": encoded, "content": "YSxi", "content_type": "text/csv"},
        ],
    }
    notify(db, "mail", json.dumps(fields), concurrency_key="in order")
    notify(db, "mail", '{"html": "<p>Only</p>"}', concurrency_key="in order")
    smuggled = notify(db, "mail", json.dumps({"to": f'"{encoded}" <ann@example.com>'}))
    assert processor("--once", env=env).wait() == 0

    (recipients, whole), (defaults, html_only) = inbox.received
    assert recipients == ["joerg@example.com", "archive@example.com", "audit@example.com"]
    headers = [whole[name] for name in ("To", "Reply-To", "Subject", "Bcc")]
    assert headers == ["Jörg <joerg@example.com>", "help@example.com", "Reçu", None]
    assert whole.get_body("plain").get_content().strip() == fields["body"]
    assert whole.get_body("html").get_content().strip() == fields["html"]
    pdf, table = whole.iter_attachments()
    assert (pdf.get_filename(), pdf.get_content_type()) == ("März.pdf", "application/pdf")
    assert (pdf.get_content(), table.get_content(), table["Bcc"]) == (report, "a,b", None)
    assert defaults == ["ops@example.com", "archive@example.com"]
    assert (html_only["Subject"], html_only.get_content_type()) == ("Notice", "text/html")
    assert queue_row(db, smuggled).resolution == "failed"


def test_fields_as_people_type_them(db, processor, smtp):
    inbox, env = smtp()
    mail_channel(db, {"from_payload": ["to", "cc", "bcc", "subject", "attachments"]})
    files = [
        {"filename": "new.csv", "content": "w7w="},
        {"filename": "old.csv", "content": "/A==", "content_type": "Text/CSV; charset=latin1"},
    ]
    to = ['a@example.com; "Lee; Ann" <b@example.com>,', None]
    fields = {"to": to, "cc": "", "bcc": [" "], "subject": "a\tb", "attachments": files}
    notify(db, "mail", json.dumps(fields))
    assert processor("--once", env=env).wait() == 0
    ((recipients, message),) = inbox.received
    assert (recipients, message["Cc"], message["Subject"]) == (
        ["a@example.com", "b@example.com"],
        None,
        "a b",
    )
    assert [part.get_content() for part in message.iter_attachments()] == ["ü", "ü"]


class CrowdedInbox(SlowInbox):
    """Serves two connections at a time."""

    serving = 0

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.serving >= 2:
            return "421 too many connections"
        self.serving += 1
        envelope.mail_from = address
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        reply = await super().handle_DATA(server, session, envelope)
        self.serving -= 1
        return reply


def test_emails_wait_their_turn_at_a_server_that_limits_connections(db, processor, smtp):
    inbox, env = smtp(inbox_type=CrowdedInbox)
    mail_channel(db)
    events = [notify(db, "mail", str(number)) for number in range(5)]
    assert processor("--once", env=env).wait() == 0
    assert ([statuses(db, event) for event in events], len(inbox.received)) == ([["ok"]] * 5, 5)
    inbox.serving = 2
    events = [notify(db, "mail", str(number)) for number in range(5)]
    assert processor("--once", env=env).wait() == 0
    assert all("421" in history(db, event)[0].message for event in events)


def test_the_manuals_receipt_arrives(db, processor, smtp):
    inbox, env = smtp()
    for block in delegated("docs/email.md", __file__):
        db.execute(block)
    assert processor("--once", env=env).wait() == 0
    ((recipients, message),) = inbox.received
    assert recipients == ["ann@example.com", "archive@example.com"]
    assert [part.get_content() for part in message.iter_attachments()] == ["item,price\ntea,4.50\n"]


def as_plain_smtp(env, login=""):
    return env | {"PG_RELAY_SMTP_URL": f"smtp://{login}{env['PG_RELAY_SMTP_URL'].rpartition('@')[2]}"}


@pytest.fixture
def remote(monkeypatch):
    """The server on loopback is treated as one across a network."""
    monkeypatch.setattr(session, "is_loopback", lambda address: False)


def open_logins(logins):
    """A server's options to take a login with no encryption."""

    def authenticator(*arguments):
        logins.append(tuple(arguments[-1]))
        return AuthResult(success=True)

    return {"authenticator": authenticator, "auth_require_tls": False}


def test_a_password_crosses_a_network_only_under_verified_tls(smtp, attempt, remote):
    logins = []
    inbox, env = smtp("smtp+starttls", **open_logins(logins))
    assert attempt(as_plain_smtp(env, "relay:pw@")).status == "ok"
    assert (bool(inbox.sessions[0].ssl), logins) == (True, [(b"relay", b"pw")])

    _, env = smtp("smtp+starttls", certified="elsewhere.example", **open_logins(logins))
    misnamed = attempt(as_plain_smtp(env, "relay:pw@"))
    _, env = smtp(**open_logins(logins))
    plain = attempt(env | {"PG_RELAY_SMTP_URL": env["PG_RELAY_SMTP_URL"].replace("//", "//relay:pw@")})
    assert ("certificate" in misnamed.message, "does not offer STARTTLS" in plain.message) == (True, True)
    assert (misnamed.final, plain.final, len(logins)) == (False, False, 1)


def test_a_password_may_go_to_loopback_in_the_clear(smtp, attempt):
    logins = []
    _, env = smtp(**open_logins(logins))
    url = env["PG_RELAY_SMTP_URL"].replace("//", "//relay:pw@")
    assert (attempt(env | {"PG_RELAY_SMTP_URL": url}).status, logins) == ("ok", [(b"relay", b"pw")])
    addresses = ["127.8.0.1", "::1", "::ffff:127.0.0.1", "10.0.0.1", "::ffff:10.0.0.1", "fe80::1%eth0"]
    assert [session.is_loopback(address) for address in addresses] == [True] * 3 + [False] * 3


def test_a_relay_with_no_login_works_whatever_its_certificate(smtp, attempt, remote):
    inbox, env = smtp("smtp+starttls", certified="elsewhere.example", auth_required=False)
    assert (attempt(as_plain_smtp(env)).status, bool(inbox.sessions[0].ssl)) == ("ok", True)
    # With no certificate at all, it offers STARTTLS and every handshake fails.
    inbox, env = smtp(tls_context=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    assert (attempt(env).status, inbox.sessions[0].ssl) == ("ok", None)
    required = env | {"PG_RELAY_SMTP_URL": env["PG_RELAY_SMTP_URL"].replace("smtp:", "smtp+starttls:")}
    assert (attempt(required).status, len(inbox.received)) == ("error", 1)


def test_the_greeting_is_a_full_name_or_an_address(smtp, attempt, monkeypatch):
    inbox, env = smtp()
    for name in ["db1", "localhost", "localhost.localdomain", "my_db.example.com", "db1.example.com"]:
        monkeypatch.setattr(session, "_own_name", lambda name=name: name)
        assert attempt(env).status == "ok"
    assert [each.host_name for each in inbox.sessions] == ["[127.0.0.1]"] * 4 + ["db1.example.com"]
    assert session.ehlo_name("db1", "fe80::1%eth0") == "[IPv6:fe80::1]"


class OAuthInbox(Inbox):
    async def auth_XOAUTH2(self, server, arguments):
        expected = b"user=db@example.com\x01auth=Bearer fresh-token\x01\x01"
        return AuthResult(success=base64.b64decode(arguments[1]) == expected, handled=False)


@pytest.mark.parametrize("source", ["file", "command"])
def test_an_oauth_token_is_fetched_again_once_it_is_refused(db, processor, smtp, tmp_path, source):
    inbox, env = smtp("smtp+starttls", inbox_type=OAuthInbox)
    path = tmp_path / "the token"
    command = shlex.join([sys.executable, "-c", "import sys; print(open(sys.argv[1]).read())", str(path)])
    flags = [
        "--smtp-ehlo",
        "db1.example.com",
        f"--smtp-token-{source}",
        path if source == "file" else command,
    ]
    process = processor(*flags, env=as_plain_smtp(env, "db@example.com@"))
    mail_channel(db, max_retries=0)

    def send():
        return results(db, notify(db, "mail", "x"))[0]

    assert f"the token's {source}" in send().message
    path.write_text('{"access_token": "fresh-token"}')
    assert "the access token and nothing else" in send().message
    path.write_text("stale-token")
    assert "535" in send().message
    path.write_text("fresh-token\r\n")
    assert (send().status, inbox.sessions[0].host_name) == ("ok", "db1.example.com")
    assert "fresh-token" not in process.log_text()


def test_a_token_beside_a_password_is_refused_at_the_start(processor):
    process = processor("--once", "--smtp-token-file", "token", env=environment("smtp://me:pw@127.0.0.1:1"))
    assert (process.wait(), "a user and no password" in process.log_text()) == (2, True)


def test_a_channel_without_from_payload_may_set_every_field(db, processor, smtp):
    inbox, env = smtp()
    mail_channel(db, {"bcc": "audit@example.com", "reply_to": "help@example.com", "html": "<p>Done</p>"})
    notify(db, "mail", "Done")
    assert processor("--once", env=env).wait() == 0
    ((recipients, message),) = inbox.received
    assert (recipients, message["Reply-To"]) == (["ops@example.com", "audit@example.com"], "help@example.com")
    assert [part.get_content().strip() for part in message.iter_parts()] == ["Done", "<p>Done</p>"]
