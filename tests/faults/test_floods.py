"""A Processor's memory does not grow with what a job sends it. `make faults` has the full sizes."""

import sys

import pytest

from verification.faults.floods import LIMIT_MEGABYTES, endure, floods, peak_megabytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


# Each sends 160 MB, so a Processor that kept it would be over the limit.
@pytest.mark.parametrize("flood", floods(160, 20_000, 8000), ids=lambda flood: flood.description)
def test_a_flood_leaves_the_processor_small(db, processor, flood):
    running = processor()
    assert endure(db, flood) == "ok"
    assert peak_megabytes(running.pid) < LIMIT_MEGABYTES
