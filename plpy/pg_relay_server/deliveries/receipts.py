"""Who has an email already. Only the server imports this.

A receipt is found by the message key, from which the Message-ID is made. So it serves every way of sending
the same email again: an automatic retry, retry(), an interrupted run or a resumed workflow.
"""

from collections.abc import Sequence

from pg_relay_server.dispatch.protocol import Report, Run
from pg_relay_server.dispatch.store.statement import Statement, as_json

_KEEP = Statement(
    """
    INSERT INTO pgrelay._email_receipt AS kept (message_key, queue_id, accepted)
    SELECT * FROM json_to_record($1) AS r (message_key text, queue_id bigint, accepted text[])
    ON CONFLICT (message_key) DO UPDATE
    SET accepted = ARRAY(SELECT DISTINCT unnest(kept.accepted || excluded.accepted)), kept_at = now()
    """,
    "json",
)
_FIND = Statement(
    """
    SELECT k AS message_key, (SELECT accepted FROM pgrelay._email_receipt WHERE message_key = k) AS accepted
    FROM unnest($1) AS k
    """,
    "text[]",
)


def keep(reports: Sequence[Report]) -> None:
    for report in reports:
        if report.result.receipt:
            _KEEP(as_json(report.result.receipt))


def added_to(runs: Sequence[Run]) -> Sequence[Run]:
    keys = [run.message_key for run in runs if run.action_type == "notify"]
    if not keys:
        return runs
    accepted = {record["message_key"]: record["accepted"] for record in _FIND(keys)}
    return [run._replace(accepted=accepted.get(run.message_key)) for run in runs]
