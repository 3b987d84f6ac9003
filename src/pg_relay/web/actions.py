"""What each button does: a POST to /do/NAME."""

import json
from collections.abc import Callable
from urllib.parse import urlencode

from pg_relay.client import actions, values, workflows
from pg_relay.web.visit import NeedsForm, Visit


def _trigger(visit: Visit) -> str:
    name = visit.text("name")
    if workflows.wanted_input(visit.db, name) is not None:
        form = "/job?" + urlencode({"name": name})
        raise NeedsForm(f'workflow "{name}" reads an input', "Give it under “Start a run”.", form)
    return actions.trigger(visit.db, name)


def _typed_value(visit: Visit) -> str | None:
    """From a field for each key of p_inputs, or else from one with JSON, or with key=value on each line."""
    keys = {
        name.removeprefix("key:"): text.strip() for name, text in visit.query.items() if name[:4] == "key:"
    }
    text = visit.query.get("value", "").strip()
    lines = [text] if text.startswith(("{", "[")) else list(filter(str.strip, text.splitlines()))
    return json.dumps(keys, ensure_ascii=False) if keys else values.as_json(lines)


ACTIONS: dict[str, Callable[[Visit], str]] = {
    "trigger": _trigger,
    "start-workflow": lambda visit: actions.start_workflow(visit.db, visit.text("name"), _typed_value(visit)),
    "signal": lambda visit: actions.signal(
        visit.db, visit.number("id"), visit.text("signal"), _typed_value(visit)
    ),
    "fill-gap": lambda visit: actions.backfill(visit.db, *map(visit.text, ("name", "start", "end"))),
    "dismiss-gap": lambda visit: actions.dismiss_gap(visit.db, *map(visit.text, ("name", "start", "end"))),
    "cancel-backfill": lambda visit: actions.cancel_backfill(visit.db, visit.text("name")),
    "pause": lambda visit: actions.pause(visit.db, visit.text("name")),
    "resume": lambda visit: actions.resume(visit.db, visit.text("name")),
    "stop": lambda visit: actions.stop(visit.db, visit.text("name")),
    "retry": lambda visit: actions.retry(visit.db, visit.number("id")),
    "resume-workflow": lambda visit: actions.resume_workflow(visit.db, visit.number("id")),
    "redo-step": lambda visit: actions.resume_workflow(visit.db, visit.number("id"), visit.text("step")),
    "skip-step": lambda visit: actions.resume_workflow(visit.db, visit.number("id"), skip=visit.text("step")),
    "cancel-workflow": lambda visit: actions.cancel_workflow(visit.db, visit.number("id")),
    "pause-channel": lambda visit: actions.pause_channel(visit.db, visit.text("name")),
    "resume-channel": lambda visit: actions.resume_channel(visit.db, visit.text("name")),
    "retry-events": lambda visit: actions.retry_events(visit.db, visit.text("name")),
    "dismiss-events": lambda visit: actions.dismiss_events(visit.db, visit.text("name")),
    "dismiss": lambda visit: actions.dismiss(visit.db, visit.number("id")),
}
