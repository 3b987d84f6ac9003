"""Signing webhooks as version 1 of Standard Webhooks has it, and deriving a key for each receiver."""

import base64
import hmac
from collections.abc import Iterable

MIN_KEY_BYTES = 24
HOW_TO_MAKE_A_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'

# What signature() signs starts with "msg_", so no signature that is ever sent equals a derived key.
_DERIVATION_LABEL = b"pg_relay.webhook_key:"


def webhook_key(secret: str, key_id: str) -> str:
    """The key with which a receiver verifies the webhooks of a `from_payload` channel.

    `secret` is the value of the channel's secret, and `key_id` is the payload's, or else its url. A secret
    of several keys gives as many, with spaces between them. Raises ValueError if either is not valid.
    """
    if not key_id.strip():
        raise ValueError("the key id is empty")
    keys = derived_keys(keys_in("the secret", secret), key_id)
    return " ".join(f"whsec_{base64.b64encode(key).decode()}" for key in keys)


def keys_in(what: str, secret: str) -> list[bytes]:
    """Several, with spaces between them, let a receiver change its key without a gap."""
    try:
        encoded = [each.removeprefix("whsec_").rstrip("=") for each in secret.split()]
        keys = [base64.b64decode(each + "=" * (-len(each) % 4), validate=True) for each in encoded]
    except ValueError:
        keys = []
    if not keys:
        raise ValueError(f'{what} is not "whsec_" and then base64')
    if (shortest := min(map(len, keys))) < MIN_KEY_BYTES:
        raise ValueError(f"{what} has a key of {shortest} bytes, and the least is {MIN_KEY_BYTES}")
    return keys


def derived_keys(keys: Iterable[bytes], key_id: str) -> list[bytes]:
    return [hmac.digest(key, _DERIVATION_LABEL + key_id.strip().encode(), "sha256") for key in keys]


def signature(keys: Iterable[bytes], webhook_id: str, timestamp: str, body: bytes) -> str:
    """The header webhook-signature."""
    signed = f"{webhook_id}.{timestamp}.".encode() + body
    return " ".join(f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)
