"""Whether privileges and owners are still as the install left them, and let a backup through."""

from collections.abc import Iterator

from pg_relay.client.database import Database, Row
from pg_relay.client.wording import some_of
from pg_relay.doctor.finding import Finding, ok, problem, warning

_MOST_STATEMENTS = 10
_KEYWORDS = {"function": "ROUTINE", "procedure": "ROUTINE", "view": "TABLE", "composite type": "TYPE"}


def unchanged(db: Database) -> Iterator[Finding]:
    changes = db.rows("SELECT * FROM pgrelay._changed_privilege ORDER BY identity, grantee, privilege")
    grants = [each for each in changes if each["privilege"] != "OWNER"]
    added = [each for each in grants if not each["is_missing"]]
    if opened := [each for each in added if each["grantee"] == "PUBLIC"]:
        yield problem(
            "grants", f"Every role has privileges that it should not: {_named(opened)}.", _fix(opened)
        )
    if missing := [each for each in grants if each["is_missing"]]:
        yield problem("grants", f"Privileges are missing: {_named(missing)}.", _fix(missing))
    if strays := [each for each in changes if each["privilege"] == "OWNER" and each["is_missing"]]:
        names = some_of([each["identity"].partition("(")[0] for each in strays])
        yield problem("grants", f"These do not belong to pgrelay_owner: {names}.", _fix(strays))
    if extra := [each for each in added if each["grantee"] != "PUBLIC"]:
        message = f"The next install will take back these privileges: {_named(extra)}."
        yield warning("grants", message, f"{_fix(extra)} -- and grant them to a role of your own")
    if not (grants or strays):
        yield ok("grants", "Privileges and owners are in order.")


def for_backups(db: Database) -> Iterator[Finding]:
    for each in db.rows("SELECT message, fix FROM pgrelay._failing_dump"):
        yield warning("backups", each["message"], each["fix"])


def _named(changes: list[Row]) -> str:
    return some_of(
        [f"{c['privilege']} on {c['identity'].partition('(')[0]} for {c['grantee']}" for c in changes]
    )


def _object(change: Row) -> str:
    return f"{_KEYWORDS.get(change['kind'], change['kind'].upper())} {change['identity']}"


def _fix(changes: list[Row]) -> str:
    if len(changes) > _MOST_STATEMENTS:
        return "Run pg_relay install again as a superuser."
    return " ".join(map(_statement, changes))


def _statement(change: Row) -> str:
    if change["privilege"] == "OWNER":
        return f"ALTER {_object(change)} OWNER TO {change['grantee']};"
    if change["is_missing"]:
        return f"GRANT {change['privilege']} ON {_object(change)} TO {change['grantee']};"
    return f"REVOKE {change['privilege']} ON {_object(change)} FROM {change['grantee']};"
