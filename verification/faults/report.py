"""Results as Markdown, each with its verdict."""

import os
import platform
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from verification.faults import failover, remote
from verification.faults.evidence import Evidence
from verification.faults.floods import LIMIT_MEGABYTES, Flood
from verification.faults.recovery import LIMIT_SECONDS
from verification.faults.sabotage import Sabotage
from verification.faults.stalls import witnessed
from verification.faults.workload import is_exactly_once, is_leased

_SHOWN_PER_RULE = 10

KINDS = {
    "kill": "`kill -9` of a Processor",
    "freeze": "SIGSTOP of a Processor, until others have its work",
    "stall": "SIGSTOP of a Processor, for up to 0.5 s",
    "partition": "Every connection of a Processor goes silent",
    "drop_after_claim": "Control connection goes silent as a claim commits",
    "drop_worker": "Worker connection goes silent in mid-run",
    "drop_after_commit": "Worker connection goes silent as its work commits",
    "terminate_control": "`pg_terminate_backend` of a control connection",
    "terminate_worker": "`pg_terminate_backend` of a leased run",
    "terminate_batch": "`pg_terminate_backend` of a batch",
    "cut_control": "Control connection reset",
    "cut_worker": "Worker connection reset in mid-run",
    "cut_after_send": "Reset just after a self-committing statement is sent",
    "cut_after_claim": "Reset after a claim commits, before its answer",
    "cut_after_commit": "Reset after work commits, before its answer",
    "restart": "Server restart",
    "crash": "Server crash",
    "restart_target": "Restart of the other server",
    "crash_target": "Crash of the other server",
    "cut_in_commit": "Reset as COMMIT is sent to the other server",
    "exhaust": "`max_connections` exhausted",
    "promote": "Server crash, and promotion of its standby",
    "failover": "Server crash, and promotion of a standby that lags",
    "reinstall": "Install of changed code",
    "lock_table": "One of pg_relay's tables locked, for up to 1 s",
    "lock_past_timeout": "A table locked until a run has timed out",
    "copy": "A dump restored beside the original, with its own Processor",
    "clock_ahead": "The clock hours or weeks ahead, then right again",
    "clock_behind": "The clock 3 s behind, then right again",
    "pause": "`pause_job` during a run",
    "reschedule": "A new schedule during a run",
    "unschedule": "`unschedule_job` during a run",
}


class Section(NamedTuple):
    text: str
    passed: bool = True


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def setting(server_version: int) -> Section:
    return Section(
        f"{time.strftime('%Y-%m-%d')}: PostgreSQL {server_version}, "
        f"Python {platform.python_version()}, {platform.system()} on "
        f"{os.cpu_count()} {platform.machine()} cores."
    )


def outcome(
    title: str, evidence: Evidence, violations: dict[str, list[str]], seed: int, seconds: float
) -> Section:
    kinds = Counter(fault.kind for fault in evidence.history.faults)
    done = {(effect.name, effect.due) for effect in evidence.effects}
    started = {run.run_id: run.occurrence for run in evidence.runs}
    interrupted = {
        started.get(row.run_id, (row.job_name, row.due))
        for row in evidence.audits
        if row.status == "interrupted"
    }
    work = {
        "Occurrences and events that took effect": len(done),
        "Of those, audited `interrupted` and recovered by themselves": len(
            (interrupted & done) - evidence.retried
        ),
        "Of those, interrupted three times and recovered only by `retry()`": len(evidence.retried),
        "Runs": len(evidence.runs),
        "Runs that were handed to a worker along with an earlier one": sum(
            run.prefetched and is_leased(run.name) for run in evidence.runs
        ),
        "Runs that committed unreported, and were audited `ok` by recovery": sum(
            row.recovered for row in evidence.audits
        ),
        "Runs of at-least-once SQL that repeated an effect": sum(
            count - 1
            for (name, _), count in Counter(effect[:2] for effect in evidence.effects).items()
            if not is_exactly_once(name)
        ),
        "Webhooks, emails and calls of handlers that were delivered": len(evidence.sent),
        "Repeats of those that a receiver had accepted": sum(each.accepted for each in evidence.receipts)
        - len(evidence.sent),
        "Runs of workflows": len(evidence.flows.statuses),
        "Resumptions of those, after a step had failed": len(evidence.flows.resumed),
        "Stalls that outlasted the thresholds": len(witnessed(evidence)),
    }
    return _verdict(title, work, kinds, violations, seed, seconds)


def failovers(evidence: failover.Evidence, seed: int, seconds: float) -> Section:
    work = {
        "Events that were replicated, or sent to a new primary": len(evidence.owed),
        "Of those, refused by their receiver": sum(message.is_refused for message in evidence.owed),
        "Runs in progress that the standby had not heard of": sum(map(len, evidence.forgotten)),
        "Of those, runs whose id came back to the same process": len(evidence.reused_runs()),
        "Ids of events that were handed out again": len(evidence.reused_events()),
    }
    kinds = Counter(failover=len(evidence.forgotten))
    return _verdict("Asynchronous failover", work, kinds, failover.check(evidence), seed, seconds)


def on_another_server(evidence: remote.Evidence, seed: int, seconds: float) -> Section:
    audits = evidence.audits
    work = {
        "Occurrences that took effect": len(evidence.effects),
        "Runs that were interrupted": sum(audit.status == "interrupted" for audit in audits),
        "Runs that committed unreported, and were audited `ok` by recovery": sum(
            each.recovered for each in audits
        ),
        "Runs audited as having an unknown outcome": sum(audit.is_unknown for audit in audits),
    }
    return _verdict("Another server", work, evidence.faults, remote.check(evidence), seed, seconds)


def _verdict(
    title: str,
    work: dict[str, int],
    kinds: Counter[str],
    violations: dict[str, list[str]],
    seed: int,
    seconds: float,
) -> Section:
    parts = [
        f"**{title}: {kinds.total():,} faults, "
        f"{sum(map(len, violations.values())):,} violations** (seed {seed}, {seconds:.0f} s).",
        _table(("Work", "Count"), ((words, f"{count:,}") for words, count in work.items() if count)),
        _table(("Fault", "Hits"), ((words, kinds[kind]) for kind, words in KINDS.items() if kinds[kind])),
    ]
    for rule, found in violations.items():
        lines = [f"- {violation}" for violation in found[:_SHOWN_PER_RULE]]
        parts.append(f"Violations of `{rule}`: {len(found)}\n\n" + "\n".join(lines))
    return Section("\n\n".join(parts), not violations)


def recovery(times: dict[str, list[float]]) -> Section:
    rows, passed = [], True
    for kind, limit in LIMIT_SECONDS.items():
        if seconds := times.get(kind):
            late = sum(each > limit for each in seconds)
            passed &= not late
            worst = f"{max(seconds):.1f} s" + (f" (**{late} late**)" if late else "")
            rows.append((KINDS[kind], len(seconds), f"{median(seconds):.1f} s", worst, f"{limit} s"))
    headings = ("Work resumed after", "Runs timed", "Median", "Longest", "Limit")
    return Section(_table(headings, rows), passed and bool(rows))


def sabotages(results: list[tuple[Sabotage, int, dict[str, list[str]]]]) -> Section:
    rows = [
        (
            sabotage.description,
            faults,
            ", ".join(f"`{rule}` {len(found)}" for rule, found in violations.items())
            + ("" if sabotage.rule in violations else f" (**no `{sabotage.rule}`**)"),
        )
        for sabotage, faults, violations in results
    ]
    caught = all(sabotage.rule in violations for sabotage, _, violations in results)
    return Section(_table(("Sabotage", "Faults", "Violations found"), rows), caught)


def floods(results: list[tuple[Flood, str | None, float]]) -> Section:
    rows = [(flood.description, f"`{status}`", f"{megabytes:.0f} MB") for flood, status, megabytes in results]
    passed = all(status == "ok" and megabytes < LIMIT_MEGABYTES for _, status, megabytes in results)
    headings = ("Flood", "Status", f"Processor's peak memory (limit {LIMIT_MEGABYTES} MB)")
    return Section(_table(headings, rows), passed)


def write(page: Path, sections: list[Section]) -> None:
    heading = "# Faults\n\nWritten by `make faults`; do not edit. See [the method](docs/faults.md)."
    verdict = "**Passed.**" if all(section.passed for section in sections) else "**Failed.**"
    page.write_text("\n\n".join([heading, verdict, *(section.text for section in sections)]) + "\n")
