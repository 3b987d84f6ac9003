"""docs/operations.md and examples/ against the commands."""

import asyncio
import re
import shutil
import subprocess

import click
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay import doctor
from pg_relay.cli import main
from pg_relay.processor.config import Config
from pg_relay.processor.context import Context
from pg_relay.processor.observe.metrics import Metrics
from pg_relay.processor.observe.watch import Watch
from tests.docs.pages import ROOT

PAGE = (ROOT / "docs/operations.md").read_text(encoding="utf-8")
MONITORING = (ROOT / "docs/monitoring.md").read_text(encoding="utf-8")


def options(command):
    return [each for each in main.get_command(None, command).params if isinstance(each, click.Option)]


def test_the_processors_flags_are_listed_with_their_variables_and_defaults():
    listed = re.findall(r"^\| `(--[\w-]+)` \| `(PG_RELAY_\w+)` \| `?([^|`]*)`? \|", PAGE, re.M)
    assert [row[:2] for row in listed] == [(each.opts[0], each.envvar) for each in options("run")]
    for (_, _, default), each in zip(listed, options("run"), strict=True):
        if each.show_default:
            assert each.type(default) == each.default


def test_every_command_is_named_and_every_flag_of_those_described():
    for command in main.list_commands(None):
        if f"### {command}\n" not in PAGE:
            assert f"`{command}`" in PAGE or f"$ pg_relay {command} " in PAGE
            continue
        for each in options(command):
            assert re.search(rf"^\| `{each.opts[0]}`[^|]*\| (all|[^|]*`{command}`)", PAGE, re.M), each.opts


def test_every_check_of_the_doctor_is_listed():
    checks = doctor._FOUNDATIONS | doctor._CHECKS | doctor._ON_A_PRIMARY
    assert [name for name in checks if f"`{name}`" not in PAGE.partition("### doctor")[2]] == []


def test_the_listed_metrics_are_those_served(dsn):
    context = Context(Config(make_conninfo(dsn, user="pgrelay")))
    families = asyncio.run(Metrics(context, Watch(context)).read()).collect()
    served = {sample.name for family in families for sample in family.samples}
    rules = (ROOT / "examples/prometheus/rules.yml").read_text()
    assert set(re.findall(r"pg_relay_\w+", rules)) <= served
    assert set(re.findall(r"pg_relay_\w+", MONITORING)) == {
        name for name in served if not name.startswith("process_")
    }


def test_the_example_settings_exist():
    used = set(
        re.findall(r"PG_RELAY_\w+", "".join(path.read_text() for path in (ROOT / "examples").glob("*.*")))
    )
    assert used and used <= {each.envvar for each in options("run")}


def test_every_kind_of_problem_is_listed(db):
    (kinds,) = db.execute("SELECT pgrelay._problem_kinds()").fetchone()
    assert set(re.findall(r"^\| `(\w+)` \| (?:problem|warning|either) ", MONITORING, re.M)) == set(kinds)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, of Prometheus, is not installed")
def test_the_example_rules_pass_their_tests():
    subprocess.run(["promtool", "test", "rules", ROOT / "examples/prometheus/rules.test.yml"], check=True)


def test_the_dashboards_flags_are_listed_with_their_variables():
    page = (ROOT / "docs/dashboard.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(--[\w-]+)` \| `(PG_RELAY_\w+)` \|", page, re.M)
    assert listed == [(each.opts[0], each.envvar) for each in options("web")]
