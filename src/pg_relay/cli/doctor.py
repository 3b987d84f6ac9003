"""`pg_relay doctor`."""

from collections import Counter
from dataclasses import asdict

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output
from pg_relay.client.wording import counted
from pg_relay.doctor import examine

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@click.command()
@options.dsn_and_json("doctor")
def doctor(dsn: str | None, as_json: bool) -> None:
    """Look for what keeps jobs from running, and say how to fix it.

    It changes nothing, and exits with 1 if it finds a problem. Run it as the Processor runs (same machine,
    account and DSN, with user=pgrelay) and it also tries the logins that jobs need.
    """
    output, findings = Output(), list(examine(dsn))
    levels = Counter(finding.level for finding in findings)
    if as_json:
        output.json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            output.paragraph((f"{finding.level:9}", _STYLES[finding.level]), finding.message)
            if finding.fix:
                output.paragraph((f"{'':9}Fix: ", "bold"), finding.fix)
        output.line()
        output.line(f"{counted(levels['problem'], 'problem')}, {counted(levels['warning'], 'warning')}.")
    raise SystemExit(1 if levels["problem"] else 0)
