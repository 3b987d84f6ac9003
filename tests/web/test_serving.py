"""The dashboard as people install and configure it, and what its pages leave out."""

import re
import shutil
from pathlib import Path
from urllib.parse import quote

import pg_relay
from tests.jobs import call, schedule
from tests.web.site import serving


def test_a_base64_token_and_a_list_of_hosts_work_as_they_are_pasted(dsn):
    token = "q+Zk/3v8+Qm1c0xT5uYbN7aLw2R="
    with serving(dsn, token=token, PG_RELAY_WEB_ALLOW_HOST="a.example,b.example, c.example:8443,") as site:
        assert [site.ask("GET", f"/?token={each}").status for each in (token, quote(token))] == [303, 303]
        refused = site.ask("GET", f"/?token={token.replace('+', '')}")
        assert (refused.status, "not this dashboard's token" in refused.text) == (401, True)
        assert [site.get("/spec", Host=f"{name}.example").status for name in "abcd"] == [200, 200, 200, 421]


def test_a_package_of_symbolic_links_has_its_styles(dsn, tmp_path):
    def link(source, target):
        Path(target).symlink_to(source)

    package = Path(pg_relay.__file__).parent
    shutil.copytree(package, tmp_path / "pg_relay", copy_function=link, ignore=lambda *_: ["__pycache__"])
    (tmp_path / "pg_relay/web/static/marker.css").symlink_to(package / "web/static/base.css")
    with serving(dsn, PYTHONPATH=str(tmp_path)) as site:
        files = {*re.findall(r'"(/static/[\w.]+)"', site.get("/").text), "/static/marker.css"}
        assert len(files) >= 6
        for path in files:
            assert site.get(path).text == (tmp_path / f"pg_relay/web{path}").read_text(encoding="utf-8"), path
        assert site.get("/static/base.css").headers["Content-Type"] == "text/css"


def test_the_overview_shows_every_problem_or_a_count_that_leads_to_them(db, dsn, open_page):
    def shown():
        assert page.locator(".problems").evaluate("list => list.scrollHeight <= list.clientHeight")
        return page.locator("li.problem").count()

    def fail(numbers):
        for number in numbers:
            schedule(db, f"job-{number}")
            call(db, "run_job_now", f"job-{number}")
            db.execute("SELECT pgrelay.finish(run_id, 'error', 'no disk') FROM pgrelay.claim()")
        return len(db.execute("TABLE pgrelay.problems").fetchall())

    with serving(dsn) as site:
        count = fail(range(8))
        page = open_page(site.url)
        assert shown() == count >= 8
        count = fail(range(8, 24))
        page.reload()
        page.get_by_role("link", name=f"And {count - shown()} more").click()
        page.wait_for_url("**problems=*")
        assert shown() == count >= 24


def test_the_timeline_leaves_out_the_jobs_of_a_paused_channel(db, dsn):
    call(db, "register_channel", "held", "sql", "SELECT 1")
    schedule(db, "on-channel", "@hourly", None, channel="held")
    schedule(db, "own-sql", "@hourly")
    with serving(dsn) as site:

        def drawn():
            text = site.get("/timeline").text
            return set(re.findall(r"/job\?name=([\w-]+)", text)), text.count("<title>From") >= 24

        assert drawn() == ({"on-channel", "own-sql"}, True)
        call(db, "pause_channel", "held")
        assert drawn() == ({"own-sql"}, True)
