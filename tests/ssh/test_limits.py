import os
import subprocess

import pytest

from tests.support.project import FORMUP, until


def peak_megabytes(project):
    with subprocess.Popen(
        [*FORMUP, "apply", "--yes"], cwd=project.path, env=project.env
    ) as process:
        peak = 0
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *(int(line.split()[1]) for line in status if "VmHWM" in line)])
            try:
                process.wait(0.05)
            except subprocess.TimeoutExpired:
                continue
    assert process.returncode == 0
    return peak / 1024


@pytest.mark.slow
def test_gigabytes_of_noise_keep_their_head_and_tail_in_flat_memory(project, hosts):
    flood = "echo first; head -c 8M /dev/urandom; head -c 2G /dev/zero; du -sm ../live; echo last"
    project.tasks(f"a: {{run: {flood}}}", hosts(1).head)
    assert peak_megabytes(project) < 100
    log = project.json("logs")[0]["output"]
    assert log.startswith("first\n")
    assert "bytes of output left out]" in log
    assert int(log.rpartition("\0")[2].split()[0]) < 10
    assert log.endswith("last\n")
    assert (project.path / ".formup/state.db").stat().st_size < 16 << 20


@pytest.mark.slow
def test_a_gigabyte_file_streams(project, hosts):
    fleet = hosts(1)
    with (project.path / "large").open("wb") as file:
        file.seek(1 << 30)
        file.write(os.urandom(1000))
    # On the disk, syncing a gigabyte would stall every other test.
    fleet.sh("node1", "mount -t tmpfs tmpfs /srv; mount -t tmpfs tmpfs /root")
    fleet.configure_ssh("Ciphers aes128-gcm@openssh.com\n")
    project.tasks("a: {files: {/srv/large: {source: large}}}", fleet.head)
    assert peak_megabytes(project) < 100
    fleet.sh("node1", f"cmp /srv/large {project.path}/large")
    assert int(fleet.sh("node1", "du -sm /root/.formup").split()[0]) < 2


class TestAFullDisk:
    @pytest.fixture
    def fleet(self, hosts):
        fleet = hosts(1)
        fleet.sh("node1", "mount -t tmpfs -o size=1m tmpfs /root")
        return fleet

    def test_on_the_node_leaves_the_old_file_whole(self, project, fleet):
        project.tasks("a: {files: {/root/f: {source: f}}}", fleet.head)
        project.write("old", "f")
        project.apply()
        project.write("x" * 2_000_000, "f")
        assert "No space left on device; free some space" in project.apply(status=1).stderr
        assert fleet.sh("node1", "cat /root/f; ls -A /root") == "old.formup\nf\n"
        fleet.sh("node1", "mount -o remount,size=9m /root")
        project.apply()

    def test_on_the_node_loses_no_result_and_starts_nothing_unrecorded(self, project, fleet):
        # The script leaves the journal at the very end of a page, and then fills the disk.
        script = (
            "echo ran >> RECORD; GATE; truncate -s %4096 ../journal;"
            " cat /dev/zero > /root/full || echo full >> RECORD; exit 5"
        )
        project.tasks(f"a: {{run: '{script}'}}", fleet.head)
        controller = project.start()
        until(project.record)
        controller.kill()
        project.open_gate()
        until(lambda: "full" in project.record())
        fleet.sh("node1", "sleep 0.5; rm /root/full")
        assert "exit code 5" in project.apply(status=1).stderr
        fleet.sh(
            "node1", "truncate -s %4096 /root/.formup/*/*/*/journal; cat /dev/zero > /root/f || :"
        )
        assert "cannot write the journal" in project.apply(status=1).stderr
        assert project.record() == ["ran", "full"]

    def test_on_the_node_loses_no_output(self, project, fleet):
        script = "cat /dev/zero > /root/full 2>/dev/null || seq 5000"
        project.tasks(f"a: {{run: {script}}}", fleet.head)
        project.apply()
        assert project.json("logs")[0]["output"].split() == [str(n) for n in range(1, 5001)]

    def test_on_the_controller_loses_nothing(self, project, fleet):
        disk = project.path / ".formup"
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
        try:
            first = "a: {run: echo a >> RECORD; head -c 2M /dev/urandom}"
            project.tasks(first + "\nb: {run: echo b >> RECORD}", fleet.head)
            fleet.sh("node1", "mount -o remount,size=9m /root")
            assert "disk is full" in project.apply(status=1).stderr
            assert project.record() == ["a"]
            subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
            project.apply()
            assert project.record() == ["a", "b"]
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
