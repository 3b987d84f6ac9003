"""Removing parts takes all of ours and nothing of anyone else's."""

import pytest

from pg_relay.install import InstallError
from tests.install.catalog import catalog


def test_uninstall_names_what_depends_on_the_part(toy):
    toy.install("core schedule")
    toy.db.execute("""
        CREATE TABLE report (s pgrelay.schedule, many pgrelay.schedule[],
                             n integer CHECK (pgrelay.answer(n) > 0));
        CREATE VIEW mine AS SELECT 'x'::pgrelay.schedule::text""")
    before = catalog(toy.dsn)
    with pytest.raises(InstallError, match=r"cannot remove pg_relay \(schedule\)") as refusal:
        toy.uninstall("schedule")
    assert sorted(refusal.value.detail.splitlines()) == [
        "column many of table public.report",
        "column s of table public.report",
        "view public.mine",
    ]
    with pytest.raises(InstallError, match="constraint report_n_check"):
        toy.uninstall("core")
    assert catalog(toy.dsn) == before


def test_uninstall_spares_other_peoples_objects_in_our_schema(toy):
    toy.install()
    toy.db.execute("CREATE TABLE pgrelay.mine ()")
    toy.install()
    with pytest.raises(InstallError, match=r"table pgrelay\.mine"):
        toy.uninstall("core")


def test_parts_come_off_one_at_a_time(toy):
    toy.install("core")
    with_core = catalog(toy.dsn)
    toy.install("cron schedule")
    with pytest.raises(InstallError, match='part "cron" needs it'):
        toy.uninstall("core")
    toy.uninstall("cron")
    toy.uninstall("schedule")
    assert catalog(toy.dsn) == with_core
    toy.uninstall("core")
    assert catalog(toy.dsn) == []


@pytest.mark.parametrize("whose", ["there before", "used since"])
def test_uninstall_keeps_a_language_that_is_not_ours_alone(toy, whose):
    if whose == "there before":
        toy.db.execute("CREATE EXTENSION plpython3u")
    toy.install()
    if whose == "used since":
        toy.db.execute("CREATE FUNCTION mine() RETURNS integer LANGUAGE plpython3u AS 'return 1'")
    toy.uninstall("core")
    assert toy.value("SELECT count(*) FROM pg_extension WHERE extname = 'plpython3u'") == 1
    assert toy.value("SELECT to_regnamespace('pgrelay')") is None
