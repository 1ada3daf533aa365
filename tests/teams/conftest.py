import contextlib

import pytest

from tests.support.needs import need_programs
from tests.support.sites import KEY, Site, Temporal


@pytest.fixture
def temporal(project, tmp_path):
    with contextlib.closing(Temporal(tmp_path)) as started:
        project.env = {k: v for k, v in project.env.items() if not k.startswith("TEMPORAL_")}
        project.env |= {"TEMPORAL_ADDRESS": started.address, "FORMUP_SITE_KEY": KEY}
        yield started


@pytest.fixture
def site(project, temporal):
    """Call it with a name and a number of hosts."""
    need_programs("busybox", "nsenter")
    made = []

    def make(name, count):
        made.append(Site(name, count, project, temporal))
        project.use_record(made[0].hosts.shared / "record")
        return made[-1]

    yield make
    project.close()
    for each in made:
        each.close()
