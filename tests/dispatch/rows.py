"""Rows for the policy to decide on."""

from pg_relay_server.dispatch.policy.rows import ADHOC, SECOND_US, Candidate, EndedRun, QueueRow, Suspect
from pg_relay_server.dispatch.protocol import Run

MINUTE = 60 * SECOND_US


class EveryMinute:
    """The calendar of `* * * * *`."""

    @staticmethod
    def next_run(spec, after_us, zone):
        return (after_us // MINUTE + 1) * MINUTE

    @classmethod
    def skip_past(cls, spec, since_us, now_us, zone):
        return cls.next_run(spec, now_us, zone), now_us // MINUTE - since_us // MINUTE

    @staticmethod
    def last_within(spec, after_us, until_us, zone):
        return last if (last := until_us // MINUTE * MINUTE) > after_us else None

    @staticmethod
    def last_before(spec, before_us, zone):
        return (before_us - 1) // MINUTE * MINUTE

    @staticmethod
    def form(spec):
        return "cron"


def make(kind, /, **fields):
    """Whatever is not given, and has no default, is None."""
    return kind(**dict.fromkeys(kind._fields) | kind._field_defaults | fields)


def event(**fields):
    usual = {"id": 1, "history_id": 1, "channel": "chan", "owner": "me", "cause": "event", "attempt": 1}
    usual |= {"interruptions": 0, "run_at_us": MINUTE, "options": {}, "max_retries": 0, "logs_ok": True}
    return make(QueueRow, **usual | {"kind": "event", "retry_delay_us": SECOND_US} | fields)


def job(**fields):
    usual = {"kind": "job", "job_name": "job", "channel": ADHOC, "cause": "schedule", "spec": "* * * * *"}
    return event(**usual | {"job_spec": fields.get("spec", usual["spec"])} | fields)


def candidate(row, **fields):
    run = Run(
        row.id, row.history_id, row.channel, "adhoc", row.attempt, job_name=row.job_name, timeout_seconds=300
    )
    return make(Candidate, row=row, run=run, **{"by_admin": True} | fields)


def ended(row, **fields):
    """A run of the row that was due, and launched, at the first minute."""
    return EndedRun.without_lease(row, 9, MINUTE, MINUTE)._replace(due_us=MINUTE, **fields)


def suspect(**fields):
    return make(Suspect, **fields)
