import contextlib

import pytest

from tests.support.hosts import Hosts
from tests.support.project import Project
from tests.support.server import Server


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    project.close()


@pytest.fixture
def hosts(project):
    """Call it with a number to get that many fresh OpenSSH hosts, which `project` then uses."""
    started = []

    def start(count, isolated=False):
        started.append(Hosts(count, isolated))
        project.env["FORMUP_SSH_CONFIG"] = str(started[-1].ssh_config)
        project.use_record(started[-1].shared / "record")
        return started[-1]

    yield start
    project.close()
    for fleet in started:
        fleet.close()


@pytest.fixture
def server(project):
    """Not yet started."""
    with contextlib.closing(Server(project)) as made:
        yield made
