"""Files on a real host: its umask, users, mounts and attributes."""

import os
import struct

from tests.support.needs import need, need_programs


def acl(mask):
    """The attribute by which user 12345 may read, as linux/posix_acl_xattr.h lays it out."""
    anyone = 0xFFFFFFFF
    entries = [(1, 6, anyone), (2, 4, 12345), (4, 0, anyone), (16, mask, anyone), (32, 0, anyone)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def test_new_directories_ignore_the_umask_and_belong_to_whose_home_they_are_in(project, hosts):
    fleet = hosts(1, isolated=True)
    fleet.add_user("node1", "app")
    fleet.sh("node1", "echo 'umask 077' > /root/.bashrc")
    project.write("x", "site/sub/index.html")
    project.tasks(
        """
        umask: {run: test $(umask) = 0077}
        a:
          files:
            /srv/etc/app.conf: {content: x, owner: app}
            /srv/www: {source: site}
            ~app/.config/app/conf: {content: x, owner: app}
        """,
        fleet.head,
    )
    project.apply()
    listing = "cd /srv; stat -c '%a %U:%G' etc www www/sub app/.config app/.config/app"
    assert fleet.sh("node1", listing).splitlines() == ["755 root:root"] * 3 + ["755 app:app"] * 2


def test_a_changed_file_keeps_its_mount_its_other_names_and_its_attributes(project, hosts):
    fleet = hosts(1, isolated=True)
    fleet.sh(
        "node1",
        """
        cd /srv; mkdir sealed
        for name in outer outer2 'a mount' sealed/mount linked marked; do
          echo 'something longer' > "$name"
        done
        mount --bind outer 'a mount'; ln linked twin
        mount --bind sealed sealed; mount -o remount,bind,ro sealed
        mount --bind outer2 sealed/mount
        """,
    )
    marked = fleet.file("node1", "srv/marked")
    os.setxattr(marked, "user.origin", b"by hand")
    os.setxattr(marked, "system.posix_acl_access", acl(mask=6))
    names = ("a mount", "sealed/mount", "linked", "marked")
    entries = ", ".join(f"/srv/{name}: {{content: new, mode: '0640'}}" for name in names)
    project.tasks(f"a: {{files: {{{entries}}}}}", fleet.head)
    project.apply()
    assert fleet.sh("node1", "cd /srv; cat outer outer2 twin marked") == "new" * 4
    assert os.getxattr(marked, "user.origin") == b"by hand"
    assert os.getxattr(marked, "system.posix_acl_access") == acl(mask=4)


def test_blocks_archives_and_purges_meet_mounts_and_users_and_sudo_fetches(project, hosts):
    need_programs("sudo", "visudo")
    fleet = hosts(1, isolated=True)
    fleet.add_user("node1", "app")
    fleet.sh(
        "node1",
        """
        cd /srv; echo '127.0.0.1 localhost' > outer; touch hosts; mount --bind outer hosts
        mkdir -p disk conf/stray/mounted v1/bin; touch disk/data conf/stray/file v1/bin/tool
        mount --bind disk conf/stray/mounted; tar czf v1.tgz --owner 4321 v1
        """,
    )
    sha256 = fleet.sh("node1", "sha256sum /srv/v1.tgz").split()[0]
    project.tasks(
        f"""
        a:
          files:
            /srv/hosts: {{block: 192.0.2.10 api}}
            /srv/conf: {{directory: true, purge: true}}
            /srv/opt: {{url: "file:///srv/v1.tgz", sha256: "{sha256}", extract: true, owner: app}}
            /srv/tool: {{link: opt/v1/bin/tool, owner: app}}
            /srv/sudoers:
              {{content: "app ALL=(root) /bin/ls\\n", mode: "0440", validate: 'visudo -cf "$FILE"'}}
        own: {{sudo: app, run: head -c 3000000 /dev/urandom > ~/dump}}
        keep: {{sudo: app, fetch: {{dump: ~/dump}}}}
        """,
        fleet.head,
    )
    project.apply()
    assert "192.0.2.10 api" in fleet.sh("node1", "cat /srv/outer")
    assert fleet.sh("node1", "cd /srv/conf; find . -type f") == "./stray/mounted/data\n"
    fleet.sh("node1", "test -e ~/.formup/stacks/*/*/purged/*/srv/conf/stray/file")
    assert fleet.sh("node1", "cd /srv; stat -c %U opt opt/v1/bin/tool tool") == "app\n" * 3
    dump = fleet.file("node1", "srv/app/dump").read_bytes()
    assert (project.path / "dump").read_bytes() == dump
    assert project.drift() == {}
    project.edit("ALL=(root)", "ALL=(root")
    failed = project.apply(status=1)
    assert "syntax error" in failed.stdout + failed.stderr


def test_a_task_mirrors_what_it_has_shipped_as_another_user(project, hosts):
    need_programs("sudo")
    fleet = hosts(1, isolated=True)
    fleet.add_user("node1", "app")
    fleet.sh("node1", "install -d -o app /srv/d")
    project.write("1", "d/old")
    project.tasks("a: {sudo: app, files: {/srv/d: {source: d}}}", fleet.head)
    project.apply()
    (project.path / "d/old").rename(project.path / "d/new")
    project.edit("sudo: app, ", "")
    project.apply()
    assert fleet.sh("node1", "ls /srv/d") == "new\n"


def test_a_download_over_tls_and_an_archive_on_the_oldest_python(project, hosts):
    python = os.environ.get("FORMUP_TEST_OLDEST_PYTHON")
    need(python, "Python 3.6 in FORMUP_TEST_OLDEST_PYTHON")
    need_programs("openssl")
    fleet = hosts(1, isolated=True)
    sha256 = fleet.sh(
        "node1",
        """
        cd /srv; mkdir v1; echo one > v1/é; tar cJf v1.txz v1; sha256sum v1.txz
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca \\
          -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 2> /dev/null
        """,
    ).split()[0]
    project.tasks(
        f"""
        serve:
          run: cd /srv; openssl s_server -quiet -WWW -accept 127.0.0.1:8443 -key key -cert ca &
          check: openssl s_client -connect 127.0.0.1:8443
        get:
          files:
            /srv/app: {{url: "https://127.0.0.1:8443/v1.txz", sha256: "{sha256}", extract: true}}
            /srv/conf: {{directory: true, purge: true}}
            /srv/conf/é: {{block: é, validate: 'grep -q BEGIN "$FILE"'}}
        keep: {{fetch: {{here: /srv/app/v1/é}}}}
        """,
        f"{fleet.head}\nssh: {{python: {python}}}",
    )
    failed = project.apply(status=1)
    assert "SSL_CERT_FILE" in failed.stdout + failed.stderr
    project.edit("  get:\n", "  get:\n    env: {SSL_CERT_FILE: /srv/ca}\n")
    project.apply()
    assert ((project.path / "here").read_text(), project.drift()) == ("one\n", {})
