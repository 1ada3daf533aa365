import contextlib

import pytest

from tests.support.aws import Aws
from tests.support.hosts import inside
from tests.support.needs import need_programs


@pytest.fixture
def account(project, hosts):
    """Call it with the most instances that there will be at once."""
    need_programs("busybox", "nsenter")
    with contextlib.ExitStack() as stack:

        def start(count=1):
            fleet = hosts(count, isolated=True)
            stack.enter_context(inside(fleet.path / "network"))
            return stack.enter_context(contextlib.closing(Aws(project, fleet)))

        yield start
