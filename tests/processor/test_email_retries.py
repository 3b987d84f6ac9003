"""No recipient who has accepted an email gets it again."""

import asyncio
from collections import Counter

from tests.jobs import call, due_job, history, notify, queue_row, results, statuses, value
from tests.processor.test_email import Inbox, mail_channel, smtp  # noqa: F401


class PickyInbox(Inbox):
    """`refusals` has the replies that an address gets before it is accepted. None is no reply at all."""

    limit = 100

    async def handle_RCPT(self, server, session, envelope, address, options):
        if len(envelope.rcpt_tos) == self.limit:
            return "452 4.5.3 too many recipients"
        if replies := self.refusals.get(address):
            # A refusal after an accepted recipient may be about their number, so the client asks again.
            return (replies[0] if envelope.rcpt_tos else replies.pop(0)) or await asyncio.Event().wait()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    def copies(self):
        return Counter(address for recipients, _ in self.received for address in recipients)


ANN, BOB, CY = (f"{name}@example.com" for name in ("ann", "bob", "cy"))


def test_a_full_mailbox_fails_for_good_and_retry_reaches_it_alone(db, processor, smtp):  # noqa: F811
    inbox, env = smtp(inbox_type=PickyInbox)
    inbox.refusals = {BOB: ["552 5.2.2 mailbox full"]}
    mail_channel(db, {"to": [ANN, BOB, CY]}, max_retries=3)
    event = notify(db, "mail", "x")
    assert processor("--once", env=env).wait() == 0
    (row,) = history(db, event)
    assert (f"{BOB}: 552 5.2.2" in row.message, queue_row(db, event).resolution) == (True, "failed")
    assert inbox.copies() == {ANN: 1, CY: 1}

    db.execute("SELECT pgrelay.purge_log('0')")
    call(db, "retry_events", "mail")
    assert processor("--once", env=env).wait() == 0
    assert (statuses(db, event), inbox.copies()) == (["error", "ok"], {ANN: 1, BOB: 1, CY: 1})
    db.execute("SELECT pgrelay.purge_log('0')")
    assert value(db, "SELECT count(*) FROM pgrelay._email_receipt") == 0


def test_a_jobs_retries_go_to_those_who_lack_the_email_and_its_next_run_to_all(db, processor, smtp):  # noqa: F811
    inbox, env = smtp(inbox_type=PickyInbox)
    inbox.refusals = {ANN: ["450 greylisted"], BOB: ["450 greylisted"] * 2}
    mail_channel(db, {"to": [ANN, BOB, CY]}, max_retries=3)
    job = due_job(db, "digest", payload="x", channel="mail")
    assert processor("--once", env=env).wait() == 0
    assert (statuses(db, job)[-1], inbox.copies()) == ("ok", {ANN: 1, BOB: 1, CY: 1})
    call(db, "run_job_now", "digest")
    assert processor("--once", env=env).wait() == 0
    assert inbox.copies() == {ANN: 2, BOB: 2, CY: 2}


def test_a_timeout_between_two_transactions_repeats_neither(db, processor, smtp):  # noqa: F811
    inbox, env = smtp(inbox_type=PickyInbox)
    inbox.limit, inbox.refusals = 2, {CY: [None]}
    mail_channel(db, {"to": [ANN, BOB, CY]}, max_retries=3, timeout="2 s", retry_delay="1 s")
    event = notify(db, "mail", "x")
    processor(env=env)
    assert [row.status for row in results(db, event, 2)] == ["error", "ok"]
    assert inbox.copies() == {ANN: 1, BOB: 1, CY: 1}
