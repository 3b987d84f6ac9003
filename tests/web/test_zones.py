"""The dashboard refuses a zone that would be misread, unless it is the session's own."""

from tests.web.site import serving


def test_the_spec_page_refuses_a_misread_zone_and_honours_the_sessions(dsn):
    with serving(dsn, PGTZ="UTC+3") as site:
        assert "&lt;+01&gt;-01" in site.get("/spec?spec=@daily&zone=GMT%2B0100").text
        assert "03:00:00" in site.get("/spec?spec=@daily&zone=UTC%2B3").text


def test_no_times_are_shown_in_a_misread_zone(dsn):
    with serving(dsn, "--timezone", "GMT+0100") as site:
        assert "&lt;+01&gt;-01" in site.get("/jobs").text
