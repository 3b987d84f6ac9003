"""The cron schema lets no role read, change or run as another."""

import pytest
from psycopg import errors


def schedule(db, name="secret"):
    return db.execute("SELECT cron.schedule(%s, '@daily', 'SELECT ''secret''')", [name]).fetchone()[0]


def run_once(db):
    db.execute("UPDATE pgrelay.queue SET run_at = now()")
    for claimed in db.execute("SELECT run_id FROM pgrelay.claim(9, 9)").fetchall():
        db.execute("SELECT pgrelay.finish(%s)", [claimed.run_id])


def test_a_user_sees_and_changes_only_its_own(db, connect, role):
    alice, bob = connect(role()), connect(role())
    hers = schedule(alice)
    run_once(db)
    db.execute("SELECT pgrelay.run_job_now('secret')")
    db.execute("SELECT pgrelay.claim(9, 9)")
    statuses = "SELECT status FROM cron.job_run_details ORDER BY runid"
    assert alice.execute(statuses).fetchall() == [("succeeded",), ("connecting",)]

    # A cheap function in the query must not be shown rows before the view's own filter.
    notices = []
    bob.add_notice_handler(notices.append)
    bob.execute("""CREATE FUNCTION pg_temp.shown(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
                   AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
    for view in ("cron.job", "cron.job_run_details"):
        assert bob.execute(f"SELECT * FROM {view} WHERE pg_temp.shown(command)").fetchall() == []
        assert bob.execute(f"DELETE FROM {view} WHERE pg_temp.shown(command)").rowcount == 0
    assert bob.execute("UPDATE cron.job SET command = 'SELECT 2'").rowcount == 0
    assert notices == []
    for call in (f"unschedule({hers})", "unschedule('secret')", f"alter_job({hers}, active := false)"):
        with pytest.raises(errors.InternalError_, match="could not find"):
            bob.execute(f"SELECT cron.{call}")

    assert alice.execute("SELECT active FROM cron.job").fetchall() == [(True,)]
    assert alice.execute("DELETE FROM cron.job_run_details").rowcount == 1


@pytest.mark.parametrize("group", ["pgrelay_user", "pgrelay_admin"])
def test_nobody_gains_a_role_that_it_does_not_hold(db, connect, role, group):
    caller, superuser = connect(role(group)), db.info.user
    own, theirs = schedule(caller, "own"), schedule(db)
    for statement in (
        f"SELECT cron.schedule_in_database('x', '@daily', 'SELECT 1', NULL, '{superuser}')",
        f"SELECT cron.alter_job({own}, username := '{superuser}')",
        f"UPDATE cron.job SET username = '{superuser}' WHERE jobid = {own}",
        f"INSERT INTO cron.job (schedule, command, username) VALUES ('@daily', 'SELECT 1', '{superuser}')",
        f"SELECT cron._schedule('x', '@daily', 'SELECT 1', NULL, '{superuser}', true)",
        "SELECT pgrelay.import_pg_cron()",
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            caller.execute(statement)
    with pytest.raises((errors.InsufficientPrivilege, errors.InternalError_)):
        caller.execute("SELECT cron.alter_job(%s, command := 'SELECT 2')", [theirs])
    assert db.execute("SELECT command, username FROM cron.job ORDER BY jobid").fetchall() == [
        ("SELECT 'secret'", caller.info.user),
        ("SELECT 'secret'", superuser),
    ]


def test_an_admin_may_pause_any_job_and_write_those_of_its_roles(db, connect, role):
    alice = role()
    admin = connect(role(f"pgrelay_admin, {alice}"))
    hers, superusers = schedule(connect(alice)), schedule(db)
    admin.execute("SELECT cron.alter_job(%s, active := false)", [superusers])
    admin.execute("SELECT cron.alter_job(%s, command := 'SELECT 2')", [hers])
    assert db.execute("SELECT owner, payload, paused FROM pgrelay.queue ORDER BY id").fetchall() == [
        (alice, "SELECT 2", False),
        (db.info.user, "SELECT 'secret'", True),
    ]


def test_history_does_not_show_a_former_owner_the_new_command(db, connect, role):
    alice = connect(role())
    jobid = schedule(alice)
    run_once(db)
    db.execute("SELECT cron.alter_job(%s, command := 'SELECT 2', username := %s)", [jobid, role()])
    history = alice.execute("SELECT username, command FROM cron.job_run_details").fetchall()
    assert history == [(alice.info.user, None)]


def test_a_job_needs_the_right_to_connect(db, connect, role):
    alice = connect(role())
    db.execute(f"REVOKE CONNECT ON DATABASE {db.info.dbname} FROM PUBLIC")
    with pytest.raises(errors.InsufficientPrivilege, match="may not connect"):
        schedule(alice)


def test_outsiders_get_nothing_even_with_the_grants_that_pg_cron_asks_for(db, connect, role):
    outsider = role("pgrelay_monitor")
    schedule(db)
    with pytest.raises(errors.InsufficientPrivilege):
        connect(outsider).execute("TABLE cron.job")
    db.execute(f"""GRANT USAGE ON SCHEMA cron TO {outsider};
                   GRANT ALL ON ALL TABLES IN SCHEMA cron TO {outsider};
                   GRANT ALL ON ALL FUNCTIONS IN SCHEMA cron TO {outsider}""")
    assert connect(outsider).execute("TABLE cron.job").fetchall() == []
    with pytest.raises(errors.InsufficientPrivilege, match="GRANT pgrelay_user"):
        schedule(connect(outsider))


def test_definer_functions_belong_to_the_owner_role_and_pin_their_path(db):
    definers = db.execute("""SELECT DISTINCT proowner::regrole::text, proconfig FROM pg_proc
                             WHERE pronamespace = 'cron'::regnamespace AND prosecdef""")
    assert definers.fetchall() == [("pgrelay_owner", ["search_path=pg_catalog, pg_temp"])]


@pytest.fixture
def wrapper(db):
    """A superuser's function that anyone may call, and that schedules a job."""
    db.execute("""CREATE FUNCTION wrapper() RETURNS bigint SECURITY DEFINER
                  RETURN cron.schedule('wrapped', '@daily', 'SELECT 1')""")


def test_a_definers_rights_end_with_its_call(db, connect, role, wrapper):
    alice = connect(role())
    with alice.transaction():
        theirs = alice.execute("SELECT wrapper()").fetchone()[0]
        schedule(alice, "after")
        alice.execute("SELECT pgrelay.schedule_job('native', '@daily', 'SELECT 1')")
        with pytest.raises(errors.InternalError_), alice.transaction():
            alice.execute("SELECT cron._unschedule_with_ticket(%s, NULL)", [theirs])
    owners = db.execute("SELECT job_name, owner FROM pgrelay.queue ORDER BY id").fetchall()
    assert owners == [("wrapped", db.info.user), ("after", alice.info.user), ("native", alice.info.user)]
    assert db.execute("TABLE pgrelay._cron_ticket").fetchall() == []


def test_a_users_definer_function_gains_nothing_from_its_caller(db, connect, role):
    alice, theirs = role(), schedule(db)
    db.execute(f"""CREATE FUNCTION hers() RETURNS boolean SECURITY DEFINER RETURN cron.unschedule({theirs});
                   ALTER FUNCTION hers OWNER TO {alice}""")
    with pytest.raises(errors.InternalError_, match="could not find"):
        db.execute("SELECT hers()")


def test_a_ticket_names_only_its_taker_and_only_for_one_transaction(db, connect, role):
    bob = role()
    alice = connect(role(f"pgrelay_user, {bob}"))
    db.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA cron TO {alice.info.user}")
    for statement in (
        f"INSERT INTO pgrelay._cron_ticket (id, holder) VALUES (gen_random_uuid(), '{db.info.user}')",
        "INSERT INTO pgrelay._cron_ticket (id, xact_id) VALUES (gen_random_uuid(), '999')",
        "TABLE pgrelay._cron_ticket",
        "TABLE pgrelay.cron_job",
        "TABLE pgrelay.cron_job_run_details",
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            alice.execute(statement)

    with alice.transaction():
        alice.execute(f"SET LOCAL ROLE {bob}; SELECT pgrelay._take_cron_ticket()")
        ticket = alice.execute("SHOW pgrelay.cron_ticket").fetchone()[0]
    db.execute(f"REVOKE {bob} FROM {alice.info.user}")
    alice.execute(f"SET pgrelay.cron_ticket = '{ticket}'")
    alice.execute("""SELECT pg_current_xact_id();
                     SELECT cron._schedule_with_ticket('x', '@daily', 'SELECT 1', NULL, NULL, true)""")
    assert db.execute("SELECT username FROM cron.job").fetchall() == [(alice.info.user,)]


def test_a_definer_function_writes_to_the_view_as_its_owner(db, connect, role):
    alice = role()
    schedule(connect(alice), "hers"), schedule(db)
    db.execute(f"""
        CREATE FUNCTION hers() RETURNS void SECURITY DEFINER LANGUAGE sql AS $$
            INSERT INTO cron.job (jobname, schedule, command) VALUES ('added', '@daily', 'SELECT 1');
            DELETE FROM cron.job WHERE jobname <> 'added' $$;
        ALTER FUNCTION hers OWNER TO {alice}""")
    connect(role(None)).execute("SELECT hers()")
    jobs = db.execute("SELECT jobname, username FROM cron.job").fetchall()
    assert jobs == [("secret", db.info.user), ("added", alice)]


def test_a_role_that_is_given_a_job_sees_only_its_own_runs_of_it(db, connect, role):
    outsider = role(None)
    db.execute(f"GRANT USAGE ON SCHEMA cron TO {outsider}")
    jobid = schedule(db)
    run_once(db)
    db.execute("SELECT cron.alter_job(%s, username := %s)", [jobid, outsider])
    run_once(db)
    runs = db.execute("SELECT runid FROM cron.job_run_details ORDER BY runid").fetchall()
    assert len(runs) == 2
    assert (
        connect(outsider).execute("DELETE FROM cron.job_run_details RETURNING runid").fetchall() == runs[1:]
    )
