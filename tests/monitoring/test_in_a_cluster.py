"""What a node knows of the failures of the jobs that it may have to adopt."""

import pytest

from tests.cluster.conftest import binaries, host, new_node  # noqa: F401
from tests.cluster.test_two_nodes import pair  # noqa: F401
from tests.jobs import make_due, schedule
from tests.support import wait_for

pytestmark = pytest.mark.sandbox


def test_every_node_follows_a_period_that_fails_and_is_made_up(pair):  # noqa: F811
    east, west, _ = pair
    missed = "SELECT max(run_id) FROM pgrelay._coverage"
    with east.connection.transaction():
        job = schedule(east.connection, "close", "1 hour", "TABLE ledger", catch_up=True, node="east")
        make_due(east.connection, job)
    run_id = wait_for(lambda: west.value(missed))
    east.rows("CREATE TABLE ledger (); GRANT SELECT ON ledger TO pgrelay")
    east.rows("SELECT pgrelay.retry(%s)", run_id)
    wait_for(lambda: west.value(missed) is None)
    covered = "SELECT covered FROM pgrelay.coverage"
    wait_for(lambda: east.value(covered) and west.value(covered) == east.value(covered))
    assert not west.rows("SELECT FROM pgrelay._shared_setting WHERE table_name = '_coverage'")
