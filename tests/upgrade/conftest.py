import pytest

from tests.cluster.conftest import binaries, host, new_node  # noqa: F401
from tests.upgrade.released import COMMITS, Release


@pytest.fixture(scope="session", params=COMMITS)
def release(request, tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"), request.param)
