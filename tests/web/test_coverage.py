"""A job's page draws its coverage, and its buttons close gaps."""

import html
import re

from tests.jobs import claim, finish, make_due, schedule, value
from tests.web.site import serving


def test_gaps_are_drawn_filled_and_dismissed(db, dsn):
    make_due(db, schedule(db, "a & b", "1 hour", catch_up=True), "190 minutes")
    for status in ("error", "ok", "error", "ok"):
        finish(db, claim(db)[0], status)

    with serving(dsn) as site:

        def drawn():
            return re.findall(r'<rect class="is-(\w+)"', site.get("/job?name=a+%26+b").text)

        def press(action):
            address = re.search(f'action="(/do/{action}[^"]*)"', site.get("/job?name=a+%26+b").text)[1]
            assert site.post(html.unescape(address), site.form_key()).status == 303

        assert drawn() == ["covered", "covered", "gap", "gap"]
        press("fill-gap")
        assert drawn() == ["covered", "covered", "backfill", "gap"]
        finish(db, claim(db)[0])
        press("dismiss-gap")
        assert drawn() == ["covered", "covered", "dismissed"]
    assert value(db, "SELECT count(*) FROM pgrelay.problems WHERE kind = 'missed'") == 0
