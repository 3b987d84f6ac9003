"""What pgrelay._ask_delivery() answers, as JSON. A refusal is a `message` and a `hint`."""

import json

from pg_relay_server.deliveries import email, webhook
from pg_relay_server.deliveries.fields import Fields, Invalid


def answer(question: str, action_type: str, action: str, payload: str | None) -> str:
    """The question "channel" checks the action and says what it needs; "payload" checks a payload."""
    try:
        if question == "channel":
            return json.dumps(_facts(action_type, action))
        if action_type == "webhook":
            webhook.message_of(webhook.settings_of(action), payload)
        else:
            email.email_of(action, payload)
        return "{}"
    except Invalid as error:
        example = webhook.EXAMPLE if action_type == "webhook" else email.EXAMPLE
        return json.dumps({"message": error.message, "hint": error.hint or f"For example: {example}"})


def _facts(action_type: str, action: str) -> Fields:
    if action_type == "webhook":
        settings = webhook.settings_of(action)
        needs = [f"secret:{name}" for name in webhook.secret_names(settings)]
    else:
        settings, needs = email.settings_of(action), []
    return {"needs": " ".join([*needs, "from_payload"] if settings.get("from_payload") else needs)}
