import subprocess
import sys

import pytest

from tests.support.hosts import PORT, need_fleet
from tests.support.project import ROOT


@pytest.mark.slow
def test_a_short_chaos_run():
    need_fleet()
    command = [sys.executable, "-m", "rig.chaos", "--faults", "40", "--port", str(PORT)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "40 faults" in result.stdout
