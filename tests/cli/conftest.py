import json
import os
import uuid

import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pg_relay import __version__
from pg_relay.cli import main
from tests.jobs import YEARLY


@pytest.fixture
def cli(dsn):
    """Runs a command against `dsn`, piped, or as if in a terminal of that many `columns`."""
    default_dsn = dsn

    def cli(*arguments, user=None, columns=None, env=None, dsn=None):
        unset = {name: None for name in os.environ if name.startswith("PG_RELAY_")}
        screen = {"FORCE_COLOR": columns and "1", "COLUMNS": columns and str(columns), "NO_COLOR": None}
        variables = unset | screen | {"TERM": "xterm", "PGTZ": "UTC"} | (env or {})
        target = dsn or make_conninfo(default_dsn, user=user)
        return CliRunner().invoke(main, [*arguments, "--dsn", target], env=variables, catch_exceptions=False)

    return cli


@pytest.fixture
def ask(cli):
    """A command's --json."""
    return lambda *arguments, **options: json.loads(cli(*arguments, "--json", **options).stdout)


@pytest.fixture
def role(db):
    """Makes roles that can log in, each a member of the roles given."""
    made = []

    def role(*member_of):
        made.append(f"role_{uuid.uuid4().hex[:8]}")
        db.execute(f"CREATE ROLE {made[-1]} LOGIN")
        for group in member_of:
            db.execute(f"GRANT {group} TO {made[-1]}")
        return made[-1]

    yield role
    for name in made:
        if db.execute("SELECT to_regrole(%s)", [name]).fetchone()[0]:
            db.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture
def schedule(db):
    def schedule(name, spec=YEARLY, sql="SELECT 1", **options):
        named = "".join(f", p_{option} := %s" for option in options)
        db.execute(f"SELECT pgrelay.schedule_job(%s, %s, %s{named})", [name, spec, sql, *options.values()])

    return schedule


@pytest.fixture
def finish_run(db):
    """One run of a job, by a worker of our own: quicker than a Processor, and it can say anything."""

    def finish_run(name, status="ok", message=None, sqlstate=None, detail=None):
        db.execute("SELECT pgrelay.run_job_now(%s)", [name])
        (run_id,) = db.execute("SELECT run_id FROM pgrelay.claim()").fetchone()
        db.execute("SELECT pgrelay.finish(%s, %s, %s, %s, %s)", [run_id, status, message, sqlstate, detail])
        return run_id

    return finish_run


@pytest.fixture
def present(connect):
    """Registers a connection as a Processor does, but launches nothing."""

    def present(zone="UTC", version=None):
        connection = connect(user="pgrelay")
        connection.execute("SELECT set_config('TimeZone', %s, false)", [zone])
        connection.execute(
            "SELECT pgrelay._register_processor(gen_random_uuid(), 'app1', 4242, %s)",
            [version or __version__],
        )
        connection.execute("SELECT pgrelay._announce('{adhoc,sql,health,notify}')")
        return connection

    return present
