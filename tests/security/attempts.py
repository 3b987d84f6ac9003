"""Shorthand for trying something as a role."""

from contextlib import contextmanager

import psycopg
import pytest

from tests.jobs import call, results

DENIED = "42501"


@contextmanager
def refused(sqlstate, words=""):
    """Yields pytest's record of the error."""
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    assert caught.value.sqlstate == sqlstate, caught.value
    assert words in caught.value.diag.message_primary


def once(role, name, payload="SELECT 1", at="now", **options):
    return call(role, "schedule_once", name, at, payload, **options)[0][0]


def outcome(db, queue_id):
    return results(db, queue_id)[0]


def says(expression):
    """SQL whose audit row has the value of the expression as its first notice."""
    return f"DO $$ BEGIN RAISE NOTICE '%', {expression}; END $$"
