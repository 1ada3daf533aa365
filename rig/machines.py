#!/usr/bin/env python3
"""Whole Debian machines, with systemd as process 1, in Linux namespaces.

    machines.py image [KIND]    make an image unless it is there, and remove its outdated ones

Each machine has a copy-on-write view of the image, and its own processes, cgroups and network.
The machines share a bridge with no route out, so `apt-get install` works only from its cache.
Kernel settings other than the network's are read-only. This keeps test state apart; it is not a
security boundary.

Needs root, mmdebstrap, iproute2, util-linux and BusyBox.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

IMAGES = Path("/opt/formup-ci/machines")
EXAMPLES = Path(__file__).parents[1] / "examples"
# Each image has the packages of some examples in apt's cache.
KINDS = {"common": ("etcd", "postgres"), "kubernetes": ("kubernetes",), "openstack": ("openstack",)}
# What an example must be told before its packages can be listed.
PARAMETERS = {"kubernetes": ("-P", "version=1.34.0", "-P", "sha256=" + 64 * "0")}
# The common image has these packages too.
PACKAGES = (
    "createrepo-c dnf dnf-plugins-core kmod podman polkitd python3-apt redis-server rpm runc"
    " ssl-cert telnet uidmap xz-utils"
)
# And that of OpenStack has what only its tests install.
MORE_PACKAGES = {
    "common": PACKAGES,
    "openstack": "ipxe iputils-ping kmod nova-compute-ironic tempest",
}
# The machines of these kinds install too much to keep their disks in memory.
ON_DISK = ("openstack",)
GATEWAY = "192.0.2.1"

# It joins the cgroups that are its arguments, and runs BOOT in new namespaces.
ENTER = """
for group; do echo 0 > "$group/cgroup.procs"; done
exec unshare --mount --uts --ipc --net --pid --cgroup --fork --kill-child sh -ec "$BOOT"
"""

# Process 1, until systemd replaces it.
BOOT = r"""
ip link add eth0 address "$MAC" type veth peer name "$LINK" netns "$NETWORK"
nsenter --net="$NETWORK" ip link set "$LINK" master br0 up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
mount -t overlay overlay -o "lowerdir=$IMAGE,upperdir=disk,workdir=work,volatile" root
cd root
mkdir -p ".$SHARED"; mount --bind "$SHARED" ".$SHARED"
mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mount --bind ../boot_id proc/sys/kernel/random/boot_id
# The kubelet ends unless it can set these, so it gets copies, which have no effect.
for name in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
    cat proc/sys/$name > ../${name#*/}; mount --bind ../${name#*/} proc/sys/$name
done
mount -t sysfs -o ro sysfs sys
grep -q ' /sys/fs/cgroup cgroup2 ' /proc/mounts || mount -t tmpfs tmpfs sys/fs/cgroup
grep -E ' /sys/fs/cgroup(/[^/ ]+)? cgroup2? ' /proc/mounts | while read -r _ at kind options _; do
    mkdir -p ".$at"
    case $options in *name=*) options=none,$options ;; esac
    mount -t "$kind" -o "$options" "$kind" ".$at"
done
mount -t tmpfs -o mode=755 tmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
for name in null zero full random urandom tty; do
    touch dev/$name; mount --bind /dev/$name dev/$name
done
mkdir dev/pts dev/shm; ln -s pts/ptmx dev/ptmx; ln -s null dev/kmsg
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
mkdir .old; pivot_root . .old; cd /; umount -l /.old; rmdir /.old; mount --make-rshared /
exec env -i container=other setpriv \
    --bounding-set -sys_module,-sys_time,-sys_rawio,-audit_read,-audit_control /lib/systemd/systemd
"""

SSH_CONFIG = """\
Host {name}
    HostName {address}
    User root
    ProxyCommand nsenter --net={network} busybox nc %h %p
    IdentityFile {directory}/key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {directory}/known_hosts
    StrictHostKeyChecking yes
    UpdateHostKeys no
    BatchMode yes

"""


def image(kind: str = "common") -> Path:
    """Return the folder of an image, which `formup image` makes first if the packages are new."""
    from formup._rehearsal.debian import BASE

    folders = [EXAMPLES / name for name in (*KINDS[kind], "services")]
    texts = [path.read_text() for folder in folders for path in sorted(folder.rglob("*.yaml"))]
    wanted = [*BASE, MORE_PACKAGES.get(kind, PACKAGES), *re.findall("packages:.*", "".join(texts))]
    root = IMAGES / f"{kind}-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]}"
    IMAGES.mkdir(parents=True, exist_ok=True)
    with open(IMAGES / f"{kind}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=IMAGES) as scratch:
                _make_image(Path(scratch), kind).rename(root)
    return root


def _make_image(scratch: Path, kind: str) -> Path:
    options = [f"--package={name}" for name in MORE_PACKAGES.get(kind, "").split()]
    for example in KINDS[kind]:
        argv = [sys.executable, "-m", "formup", "image", "-f", EXAMPLES / example / "formup.yaml"]
        argv += PARAMETERS.get(example, ())
        subprocess.run([*argv, "--state", "unused.db", *options, "root"], cwd=scratch, check=True)
        options = []
    return scratch / "root"


def own_cgroups() -> list[Path]:
    """Return this process's cgroup in each hierarchy."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for _, at, kind, options, *_ in mounts:
            matches = kind == "cgroup" and names.split(",")[0] in options.split(",")
            if at.startswith("/sys/fs/cgroup") and (matches if names else kind == "cgroup2"):
                found.append(Path(at + path))
    return found


def remove_cgroup(top: Path) -> None:
    """Kill every process in a cgroup and below it, and remove it."""
    while top.exists():
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                for pid in map(int, Path(folder, "cgroup.procs").read_text().split()):
                    if pid:
                        os.kill(pid, signal.SIGKILL)
                os.rmdir(folder)
        if top.exists():
            time.sleep(0.01)


def keygen(path: Path) -> str:
    """Create a key pair, and return the public key."""
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


class Rack:
    """Machines named node1 and so on, with their network and their folder. None is on at first.

    A keeper process holds the network. When this process closes the rack or dies, however that
    happens, the keeper ends the machines and removes all that they had.
    """

    def __init__(self, count: int, kind: str = "common") -> None:
        self.image = image(kind)
        # A machine empties its /tmp when it boots, and `shared` has the same path there.
        self.path = Path(tempfile.mkdtemp(prefix="machines", dir="/var/tmp"))
        self._keeper = subprocess.Popen(
            ["unshare", "--net", sys.executable, __file__, "keep", self.path, kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if not self._keeper.stdout.readline():
            raise RuntimeError("the machines' network could not be made")
        self.network = Path(f"/proc/{self._keeper.pid}/ns/net")
        self.shared = self.path / "shared"
        self.shared.mkdir()
        self.client_key = keygen(self.path / "key")
        self.machines = {f"node{n}": Machine(self, n) for n in range(1, count + 1)}
        self.ssh_config = self.path / "ssh_config"
        config = known_hosts = ""
        for name, machine in self.machines.items():
            known_hosts += f"{machine.address} {keygen(machine.path / 'host_key')}\n"
            config += SSH_CONFIG.format(
                name=name, address=machine.address, network=self.network, directory=self.path
            )
            machine.install()
        self.ssh_config.write_text(config)
        (self.path / "known_hosts").write_text(known_hosts)

    def close(self) -> None:
        """End the machines, and remove their files."""
        for machine in self.machines.values():
            machine.power_off()
        self._keeper.communicate()


class Machine:
    """One machine of a rack. While it is on, it boots again whenever it reboots itself."""

    def __init__(self, rack: Rack, number: int) -> None:
        self.name = f"node{number}"
        self.address = f"192.0.2.{10 + number}"
        self.path = rack.path / self.name
        self.path.mkdir()
        self.disk = self.path / "disk"
        self._rack = rack
        self._mac = f"02:00:00:00:00:{number:02x}"
        self._cgroups = [parent / f"{rack.path.name}-{self.name}" for parent in own_cgroups()]
        self._switch = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._supervisor: threading.Thread | None = None

    def install(self) -> None:
        """Give it a fresh disk and a new machine id. Its name, address and host key stay."""
        shutil.rmtree(self.disk, ignore_errors=True)
        peers = "".join(f"{m.address} {m.name}\n" for m in self._rack.machines.values())
        for path, text in {
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{peers}",
            "etc/machine-id": f"{uuid.uuid4().hex}\n",
            "etc/resolv.conf": "",
            "etc/ssh/authorized_keys": f"{self._rack.client_key}\n",
            "etc/ssh/sshd_config.d/rack.conf": (
                "HostKey /etc/ssh/host_key\n"
                "AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/authorized_keys\n"
            ),
            # An empty unit is masked. These would take apt's lock at a random time.
            "etc/systemd/system/apt-daily.timer": "",
            "etc/systemd/system/apt-daily-upgrade.timer": "",
        }.items():
            (self.disk / path).parent.mkdir(parents=True, exist_ok=True)
            (self.disk / path).write_text(text)
        shutil.copy(self.path / "host_key", self.disk / "etc/ssh/host_key")

    def power_on(self) -> None:
        """Begin to boot it."""
        self._boot()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def power_off(self) -> None:
        """End all of its processes at once. Its disk stays."""
        with self._switch:
            process, self._process = self._process, None
        if process:
            process.kill()
            self._supervisor.join()

    def init(self) -> int | None:
        """Return the id that its systemd has on this machine, or None if that does not run."""
        if process := self._process:
            with contextlib.suppress(OSError, ValueError):
                pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid
        return None

    def _boot(self) -> None:
        for group in self._cgroups:
            group.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (group / "tasks").exists() and (group / setting).exists():
                    (group / setting).write_text((group.parent / setting).read_text())
        for folder in (self.path / "work", self.path / "root"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        boot_id = uuid.uuid4()
        (self.path / "boot_id").write_text(f"{boot_id}\n")
        env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "BOOT": BOOT,
            "IMAGE": self._rack.image,
            "SHARED": self._rack.shared,
            "NETWORK": self._rack.network,
            "GATEWAY": GATEWAY,
            "ADDRESS": self.address,
            "MAC": self._mac,
            # The kernel takes its time to remove the link of the boot before.
            "LINK": f"v{boot_id.hex[:8]}",
        }
        with (self.path / "log").open("a") as log:
            self._process = subprocess.Popen(
                ["sh", "-ec", ENTER, "enter", *self._cgroups],
                cwd=self.path,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _supervise(self) -> None:
        process = self._process
        while process:
            # In a namespace, reboot(2) ends process 1 as if by SIGHUP, and `unshare` passes it on.
            has_rebooted = process.wait() == -signal.SIGHUP
            for group in self._cgroups:
                remove_cgroup(group)
            with self._switch:
                if not (has_rebooted and self._process):
                    return
                self._boot()
                process = self._process


def keep(path: Path, kind: str) -> None:
    """Make a rack's storage and bridge, wait for the end of the input, and remove all of it."""
    try:
        # Packages install, and are removed again, much faster in memory.
        if kind in ON_DISK:
            path.chmod(0o755)
        else:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path], check=True)
        commands = f"link add br0 address 02:00:00:00:01:00 type bridge\naddress add {GATEWAY}/24"
        commands += " dev br0\nlink set br0 up\nlink set lo up\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        print("ready", flush=True)
        sys.stdin.read()
    finally:
        for parent in own_cgroups():
            for group in parent.glob(f"{path.name}-*"):
                remove_cgroup(group)
        if kind not in ON_DISK:
            subprocess.run(["umount", "--lazy", path], check=False)
        shutil.rmtree(path)


def main() -> None:
    match sys.argv[1:]:
        case ["image", *kinds]:
            for kind in kinds or ["common"]:
                for folder in set(IMAGES.glob(f"{kind}-*")) - {image(kind)}:
                    shutil.rmtree(folder)
        case ["keep", path, kind]:
            keep(Path(path), kind)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
