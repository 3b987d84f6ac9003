"""The client for machines that have psql but no Python packages."""

import os
import re
import subprocess
import sys

from pg_relay.install.apply import Client
from pg_relay.install.errors import CONNECTION_HINT, InstallError

_SCRIPT_FAILED = 3
# psql's verbose form: "psql:<stdin>:12: ERROR:  42501: message", then a labelled line for each field.
_REPORT = re.compile(r"^psql:<stdin>:\d+: [^:\n]+: +([0-9A-Z]{5}): ", re.MULTILINE)
_LABEL = re.compile(r"\n([A-Z][A-Z ]+):  ")


def psql_client(dsn: str = "") -> Client:
    command = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--file=-"]
    command += ["--set=ON_ERROR_STOP=1", "--set=VERBOSITY=verbose", *([f"--dbname={dsn}"] if dsn else [])]
    # psql's labels are parsed below, so they must not be translated.
    environment = os.environ | {"LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}

    def run(script: str) -> str:
        try:
            psql = subprocess.run(
                command,
                input=script,
                env=environment,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError:
            raise InstallError(
                "psql is not on the PATH",
                hint='Install PostgreSQL\'s client programs, or use "pg_relay install", which needs none.',
            ) from None
        reports = _reports(psql.stderr)
        if psql.returncode == _SCRIPT_FAILED and reports:
            raise reports[-1]
        if psql.returncode:
            raise InstallError(psql.stderr.strip().removeprefix("psql: error: "), hint=CONNECTION_HINT)
        for warning in reports:
            print(f"WARNING:  {warning}", file=sys.stderr)
        return psql.stdout.strip()

    return run


def _reports(stderr: str) -> list[InstallError]:
    pieces = _REPORT.split(stderr)[1:]
    reports = []
    for sqlstate, text in zip(pieces[::2], pieces[1::2], strict=True):
        message, *labelled = _LABEL.split(text.strip())
        fields = dict(zip(labelled[::2], labelled[1::2], strict=True))
        reports.append(
            InstallError(
                message, detail=fields.get("DETAIL", ""), hint=fields.get("HINT", ""), sqlstate=sqlstate
            )
        )
    return reports
