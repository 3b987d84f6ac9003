"""What each button does: a POST to /do/NAME."""

from collections.abc import Callable

from pg_relay.client import actions
from pg_relay.web.visit import Visit

ACTIONS: dict[str, Callable[[Visit], str]] = {
    "trigger": lambda visit: actions.trigger(visit.db, visit.text("name")),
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
