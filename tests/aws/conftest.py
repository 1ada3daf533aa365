import contextlib

import pytest

from tests.support.aws import Aws
from tests.support.needs import need_programs


@pytest.fixture
def account(project, hosts):
    """Call it with the most instances that there will be at once."""
    need_programs("busybox", "nsenter")
    with contextlib.ExitStack() as stack:
        yield lambda count=1: stack.enter_context(
            contextlib.closing(Aws(project, hosts(count, isolated=True)))
        )
