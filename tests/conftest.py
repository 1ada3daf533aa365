import contextlib
import signal

import pytest

from tests.support.hosts import Hosts
from tests.support.machines import Machines
from tests.support.postgres import Postgres
from tests.support.project import Project
from tests.support.server import Server


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="Keep each project's state there.")


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgresql"):
        items[:] = [item for item in items if not item.get_closest_marker("state_file")]


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture
def project(tmp_path, request):
    project = Project(tmp_path / "project")
    if request.config.getoption("--postgresql"):
        project.names_its_stack = True
        project.env["FORMUP_STATE"] = request.getfixturevalue("postgres").database()
        project.env["FORMUP_KEY_FILE"] = str(project.path / ".formup/state.key")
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
def machines(project):
    """Call it with a number to get that many whole Debian machines, which `project` then uses."""
    with contextlib.ExitStack() as started:

        def start(count, kind="common"):
            fleet = started.enter_context(contextlib.closing(Machines(count, kind)))
            fleet.boot(*fleet.hosts)
            project.env["FORMUP_SSH_CONFIG"] = str(fleet.ssh_config)
            project.use_record(fleet.shared / "record")
            project.env["XDG_RUNTIME_DIR"] = str(fleet.shared)  # for the state of a rehearsal
            return fleet

        yield start
        project.close()


@pytest.fixture
def server(project):
    """Not yet started."""
    with contextlib.closing(Server(project)) as made:
        yield made
