"""Webhooks, emails and handlers that are not atomic, judged by what their receivers saw."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from verification.faults.evidence import Evidence
from verification.faults.hangs import OVERLAP

_TIMED_OUT = "57014"


def violations(evidence: Evidence) -> Iterator[str]:
    receipts, audits = defaultdict(list), defaultdict(list)
    for receipt in evidence.receipts:
        receipts[receipt.name].append(receipt)
    for row in evidence.other_audits:
        audits[row.queue_id].append(row)

    for name in receipts.keys() - evidence.sent.keys():
        if name.startswith(OVERLAP):
            yield f"{name.removeprefix(OVERLAP)} was retried while its code was still running"
        else:
            yield f"{name} was received, though its transaction never committed"
    for name, queue_id in evidence.sent.items():
        attempts, results = receipts[name], [row.status for row in audits[queue_id]]
        if not any(each.accepted for each in attempts):
            yield f"{name} was never accepted"
        if not all(each.genuine for each in attempts):
            yield f"{name} came with a wrong signature"
        if len({each.message_id for each in attempts}) > 1:
            yield f"{name} came under several ids"
        if results.count("ok") != 1:
            yield f"{name} is audited ok {results.count('ok')} times"
        if len(attempts) > len(results):
            yield f"{name} was received {len(attempts)} times, and has {len(results)} audit rows"
        failures = [row for row in audits[queue_id] if row.status == "error" and not row.cut_short]
        if name.startswith("hung-"):
            errors = [row for row in audits[queue_id] if row.status == "error"]
            if not any(row.sqlstate == _TIMED_OUT or row.cut_short for row in errors):
                yield f"{name} hung, and was not audited as timed out"
            failures = [row for row in failures if row.sqlstate != _TIMED_OUT]
        if len(failures) > sum(not each.accepted for each in attempts):
            yield f"{name} failed without being refused: {failures[-1].message}"
    for message_id, count in Counter(
        id_ for id_, _ in {(r.message_id, r.name) for r in evidence.receipts}
    ).items():
        if count > 1:
            yield f"{count} messages share the id {message_id}"
