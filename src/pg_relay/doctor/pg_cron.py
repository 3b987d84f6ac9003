"""What would make scripts for pg_cron behave otherwise here, without an error."""

from collections.abc import Iterator

from pg_relay.client.database import Database
from pg_relay.doctor.finding import Finding, warning


def differences(db: Database) -> Iterator[Finding]:
    findings = db.rows("SELECT message, fix FROM pgrelay._pg_cron_findings()")
    if db.rows("SELECT FROM pgrelay._installed_part WHERE part = 'cron'"):
        findings += db.rows("SELECT message, fix FROM pgrelay._cron_part_findings()")
    for each in findings:
        yield warning("pg_cron", each["message"], each["fix"])
