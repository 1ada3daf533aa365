import os

import pytest

from tests.support import tools
from tests.support.needs import need_programs


@pytest.fixture
def equipped(hosts):
    """Call it with a number and the names of tools, to get that many hosts that have them.

    Their `head` names the oldest Python, if there is one, so that the hooks are tested under it.
    """
    started = []

    def start(count, *names):
        need_programs("busybox")
        started.append(hosts(count, isolated=True))
        tools.equip(started[-1], *names)
        if python := os.environ.get("FORMUP_TEST_OLDEST_PYTHON"):
            started[-1].head += f"ssh: {{python: {python}}}\n"
        return started[-1]

    yield start
    for fleet in started:
        tools.remove_containers(fleet)
