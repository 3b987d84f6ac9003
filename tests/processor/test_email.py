"""`notify` channels, against a real SMTP server on loopback."""

import asyncio
import email
import email.policy
import json
import socket
import ssl
from contextlib import ExitStack

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from pg_relay.sandbox.server import free_port
from tests.jobs import call, due_job, history, notify, queue_row, results, statuses
from tests.support import wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Inbox:
    def __init__(self, replies):
        self.replies = list(replies)
        self.received = []

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return self.replies.pop(0) if self.replies else "250 OK"


class RudeInbox(Inbox):
    async def handle_QUIT(self, server, session, envelope):
        await asyncio.Event().wait()


@pytest.fixture
def smtp(tmp_path):
    """Starts a server. Returns its inbox and the environment of a Processor that uses and trusts it."""
    with ExitStack() as stack:

        def start(scheme="smtp", replies=(), certified="127.0.0.1", password="p%40ss", inbox_type=Inbox):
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
                        success=tuple(args[-1]) == (b"relay", b"p@ss"), handled=False
                    ),
                }
            controller = Controller(inbox, "127.0.0.1", port, ready_timeout=60, **options)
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
    call(db, "register_channel", "mail", "notify", json.dumps(settings), **{"retry_delay": "0"} | options)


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
