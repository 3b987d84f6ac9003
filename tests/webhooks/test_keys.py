"""Each receiver of a from_payload channel has a signing key of its own."""

import base64
import hmac
import json

import pytest
from click.testing import CliRunner
from standardwebhooks import Webhook, WebhookVerificationError

from pg_relay import webhook_key
from pg_relay.cli import main
from tests.jobs import history, notify


def secret_of(key):
    return "whsec_" + base64.b64encode(key).decode()


OLD, NEW, SHORT = secret_of(bytes(range(24))), secret_of(bytes(range(100, 132))), secret_of(bytes(range(23)))


def verifies(key, request):
    try:
        Webhook(key).verify(request.body, dict(request.headers))
    except WebhookVerificationError:
        return False
    return True


def test_no_receiver_holds_a_key_that_signs_for_another(db, processor, receiver, hook):
    own, ann, bob, moved = (f"{receiver.url}/{path}" for path in ("own", "ann", "bob", "moved"))
    channel = hook(own, {"from_payload": ["url"], "secret": "${KEY}"})
    for fields in [{}, {"url": ann}, {"url": bob, "key_id": "42"}, {"url": moved, "key_id": " 42 "}]:
        notify(db, channel, json.dumps(fields | {"body": "{}"}))
    environment = {"PG_RELAY_SECRET_KEY": f"{OLD} {NEW}"}
    assert processor("--once", "--allow-network", "127.0.0.1", env=environment).wait() == 0

    def verified_by(key):
        return sorted(request.path for request in receiver.requests if verifies(key, request))

    for secret in OLD, NEW:
        paths = [verified_by(webhook_key(secret, key_id)) for key_id in (own, ann, "42", bob)]
        assert (paths, verified_by(secret)) == ([["/own"], ["/ann"], ["/bob", "/moved"], []], [])


def test_the_derivation_is_the_one_that_the_manual_gives():
    """Receivers keep these keys, so it can never change."""
    expected = hmac.digest(bytes(range(24)), "pg_relay.webhook_key:Zürich".encode(), "sha256")
    assert webhook_key(OLD, "Zürich") == secret_of(expected)
    assert webhook_key(f"{OLD} {NEW}\n", "42") == f"{webhook_key(OLD, '42')} {webhook_key(NEW, '42')}"


def test_a_key_under_24_bytes_signs_nothing(db, processor, receiver, hook):
    event = notify(db, hook(receiver.url, {"secret": "${KEY}"}, max_retries=0), "{}")
    assert processor("--once", env={"PG_RELAY_SECRET_KEY": f"{NEW} {SHORT}"}).wait() == 0
    (row,) = history(db, event)
    assert row.message == "PG_RELAY_SECRET_KEY has a key of 23 bytes, and the least is 24"
    assert ("openssl rand" in row.hint, receiver.requests) == (True, [])
    with pytest.raises(ValueError, match="23 bytes"):
        webhook_key(SHORT, "42")


def test_the_command_prints_the_key_with_no_database():
    def run(*arguments):
        environment = {"PG_RELAY_SECRET_KEY": NEW, "PG_RELAY_SECRET_SHORT": SHORT}
        return CliRunner().invoke(main, ["webhook-key", *arguments], env=environment)

    for name in "KEY", "key", "${KEY}", "PG_RELAY_SECRET_KEY":
        assert run(name, "42").output == webhook_key(NEW, "42") + "\n"
    for arguments, words in [
        (["OTHER", "42"], "PG_RELAY_SECRET_OTHER is not set"),
        (["SHORT", "42"], "23 bytes"),
        (["KEY", " "], "is empty"),
        ([OLD, "42"], "the secret's name"),
    ]:
        result = run(*arguments)
        assert (result.exit_code != 0, words in result.output, OLD in result.output) == (True, True, False)
