import pytest

from tests.support.simulation import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
