"""The server, and what is installed in it."""

from collections.abc import Iterator

from pg_relay import __version__
from pg_relay.client import state
from pg_relay.client.database import Database
from pg_relay.doctor.finding import Finding, ok, problem, warning
from pg_relay.failure import Failure

OLDEST_SERVER = 14


def server(db: Database) -> Iterator[Finding]:
    session = state.session(db)
    name = f"PostgreSQL {session['server_version']}"
    if _major(db) < OLDEST_SERVER:
        yield problem("server", f"{name} is too old.", f"Upgrade to PostgreSQL {OLDEST_SERVER} or later.")
    elif session["standby"]:
        yield warning(
            "server",
            f"This {name} is a standby, so nothing runs here until it is promoted.",
            "To check Processors and jobs, point --dsn at the primary.",
        )
    else:
        yield ok("server", f"The server is {name}.")


def plpython(db: Database) -> Iterator[Finding]:
    if db.rows("SELECT FROM pg_available_extensions WHERE name = 'plpython3u'"):
        yield ok("plpython3u", "The server has plpython3u.")
    else:
        yield problem("plpython3u", "The server has no plpython3u.", _package_fix(db))


def parts(db: Database) -> Iterator[Finding]:
    install = "Run pg_relay install as a superuser"
    if not db.row("SELECT to_regclass('pgrelay.queue') IS NOT NULL AS has_core")["has_core"]:
        yield problem(
            "installed",
            f'The core of pg_relay is not installed in database "{db.name}".',
            f"{install}, or name the right database with --dsn.",
        )
        return
    installed = db.rows(
        "SELECT part, version FROM pgrelay._installed_part WHERE part <> 'base' ORDER BY part"
    )
    version, names = installed[0]["version"], ", ".join(each["part"] for each in installed)
    if version == __version__:
        yield ok("installed", f"pg_relay {version} is installed ({names}).")
    else:
        yield warning(
            "installed",
            f"The database has pg_relay {version} ({names}), and this command is {__version__}.",
            f"{install} with the newer release, and use that release everywhere.",
        )


def engine(db: Database) -> Iterator[Finding]:
    try:
        db.row("SELECT pgrelay._next_run('0 0 * * *')")
    except Failure as failure:
        fix = "Run pg_relay install again as a superuser. If Python itself does not load: "
        yield problem(
            "engine", f"The server cannot compute a next run: {failure.message}", fix + _package_fix(db)
        )
    else:
        yield ok("engine", "The server computes next runs.")


def autovacuum(db: Database) -> Iterator[Finding]:
    query = """
        SELECT current_setting('autovacuum')::boolean AND current_setting('track_counts')::boolean AS is_on"""
    if not db.row(query)["is_on"]:
        yield warning(
            "autovacuum",
            "Autovacuum is off, so the queue will grow and every claim will slow down.",
            "Set autovacuum and track_counts to on, and reload the server.",
        )


def _major(db: Database) -> int:
    return int(db.row("SELECT current_setting('server_version_num')::integer / 10000 AS major")["major"])


def _package_fix(db: Database) -> str:
    major = _major(db)
    return (
        f"On the database host, install postgresql-plpython3-{major} (Debian, Ubuntu) or "
        f"postgresql{major}-plpython3 (RHEL, Fedora). RDS, Cloud SQL and Azure do not offer it."
    )
