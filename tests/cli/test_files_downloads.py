"""Downloads and archives, from a web server on loopback."""

import base64
import hashlib
import http.server
import io
import os
import shutil
import stat
import subprocess
import tarfile
import threading
import zipfile

import pytest

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}"
APP = {"app-1/bin/app": "#!one", "app-1/etc/conf": "default", "app-1/é": "-> bin/app"}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers.get("Authorization")))
        name = self.path.rpartition("/")[2]
        data = self.server.files.get(name)
        is_moved = self.path.startswith("/moved/")
        self.send_response(308 if is_moved else 404 if data is None else 200)
        self.send_header("Location", f"/{name}")
        self.send_header("Content-Length", len(data or b"") + self.path.startswith("/cut/"))
        self.end_headers()
        self.wfile.write(data or b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def web(project):
    """A server of `files`, which also answers as a proxy. `asked` has its requests."""
    project.env = {k: v for k, v in project.env.items() if not k.lower().endswith("_proxy")}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def offer(web, data, folder=""):
    """Serve some bytes, and return the keys of an entry that downloads them."""
    sha256 = hashlib.sha256(data).hexdigest()
    web.files[sha256] = data
    return f"url: '{web.url}/{folder}{sha256}', sha256: '{sha256}'"


def tar(members, compression=""):
    """`-> x` is a symbolic link, `=> x` a hard one, `#!` a setuid program and `|` a named pipe."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, text in members.items():
            info, data = tarfile.TarInfo(name), text if isinstance(text, bytes) else text.encode()
            info.uid, info.mtime, info.mode = 4321, 10**9, 0o4777 if data[:2] == b"#!" else 0o666
            kinds = {b"->": tarfile.SYMTYPE, b"=>": tarfile.LNKTYPE, b"|": tarfile.FIFOTYPE}
            info.type = tarfile.DIRTYPE if name.endswith("/") else kinds.get(data[:2], info.type)
            info.size, info.linkname = (len(data), "") if info.isreg() else (0, text[3:])
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            info, modes = zipfile.ZipInfo(name), {"->": stat.S_IFLNK | 0o777, "#!": 0o777}
            info.external_attr = modes.get(text[:2], 0o666) << 16
            archive.writestr(info, text.removeprefix("-> "))
    return buffer.getvalue()


def tree(folder):
    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(p.relative_to(folder)): f"-> {p.readlink()}" if p.is_symlink() else p.read_text()
        for p in found
    }


def failure(project, *args):
    failed = project.apply(*args, status=1)
    return failed.stdout + failed.stderr


def test_a_node_downloads_only_what_it_lacks(project, web):
    project.write("", "site.zip")
    (project.path / "site.zip").write_bytes(zipped({"index": "page"}))
    project.tasks(
        f"""
        url: {{files: {{bin/tool: {{{offer(web, b"tool")}, mode: "0755"}}}}}}
        extract: {{files: {{app: {{{offer(web, tar(APP, "gz"))}, extract: true, strip: 1}}}}}}
        source: {{files: {{site: {{source: site.zip, extract: true}}}}}}
        """,
        ONE,
    )
    names, work = ["url", "extract", "source"], project.work("app1")
    assert project.changed() == dict.fromkeys(names, True)
    assert project.changed(*(f"--force={n}" for n in names)) == dict.fromkeys(names, False)
    assert (project.drift(), len(web.asked)) == ({}, 2)
    whole = tree(work)
    for name in ("bin/tool", "app/bin/app", "site/index"):
        (work / name).write_text("harmed")
    assert (list(project.drift()), len(web.asked)) == (names, 2)
    assert project.changed("--repair") == dict.fromkeys(names, True)
    assert (project.drift(), tree(work)) == ({}, whole)
    if not project.names_its_stack:
        project.lose_state()
        shutil.rmtree(work.parent / "kept")
        project.run("adopt", "--yes")
        assert (project.plan(), project.drift()) == ({}, {})
        (project.path / "site.zip").write_bytes(zipped({"other": "page"}))
        project.apply()
        assert tree(work / "site") == {"other": "page"}


@pytest.mark.parametrize(
    ("folder", "served", "message"),
    [("", b"evil", "has the SHA-256"), ("", None, "404"), ("cut/", b"go", "stopped after 2")],
)
def test_a_failed_download_changes_nothing(project, web, folder, served, message):
    keys = offer(web, b"good", folder)
    web.files = dict.fromkeys(web.files, served)
    project.tasks(f"f: {{files: {{first: {{content: a}}, new/file: {{{keys}}}}}}}", ONE)
    assert message in failure(project)
    assert os.listdir(project.work("app1")) == []


def test_a_login_is_secret_and_does_not_follow_a_redirect(project, web):
    keys = offer(web, b"tool", "moved/a b/").replace("://", "://me:open%20sesame1@")
    project.tasks(f"f: {{files: {{tool: {{{keys}}}}}}}", ONE)
    shown = project.run("plan").stdout + project.apply().stdout + project.run("logs", "f").stdout
    assert "sesame" not in shown
    login = "Basic " + base64.b64encode(b"me:open sesame1").decode()
    assert [given for _, given in web.asked] == [login, None]


def test_the_tasks_proxy_is_used_unless_no_proxy_names_the_host(project, web):
    keys = offer(web, b"tool")
    project.tasks(
        f"""
        a: {{env: {{http_proxy: "{web.url}"}}, files: {{a: {{{keys}}}}}}}
        b: {{env: {{http_proxy: "{web.url}", no_proxy: 127.0.0.1}}, files: {{b: {{{keys}}}}}}}
        c: {{files: {{c: {{{keys}}}}}}}
        """,
        ONE,
    )
    project.apply()
    assert [path.startswith("http://") for path, _ in web.asked] == [True, False, False]


def test_every_format_gives_the_same_tree_with_safe_modes_and_our_own_user(project, web):
    archives = {name or "tar": tar({"./": "", **APP}, name) for name in ("", "gz", "bz2", "xz")}
    archives["zip"] = zipped(APP)
    if shutil.which("zstd"):
        archives["zst"] = subprocess.check_output(["zstd", "-c"], input=tar(APP))
    entries = ", ".join(f"{n}: {{{offer(web, d)}, extract: true}}" for n, d in archives.items())
    project.tasks(f"f: {{files: {{{entries}}}}}", ONE)
    work = project.work("app1")
    (work / "tar").mkdir(parents=True)
    (work / "tar").chmod(0o1777)
    project.apply()
    for name in archives:
        assert tree(work / name) == APP
        found = [(work / name / "app-1" / each).stat() for each in ("bin/app", "etc/conf", "etc")]
        assert [stat.S_IMODE(each.st_mode) for each in found] == [0o755, 0o644, 0o755]
        assert {each.st_uid for each in found} == {os.getuid()}
    assert stat.S_IMODE((work / "tar").stat().st_mode) == 0o1777
    assert (work / "gz/app-1/bin/app").stat().st_mtime == 10**9


def test_a_tar_that_ends_in_a_jar_is_a_tar_and_a_hard_link_is_a_copy(project, web):
    keys = offer(web, tar({"a": "text", "b": "=> ./a", "lib.jar": zipped({"x": "y"})}))
    project.tasks(f"f: {{files: {{app: {{{keys}, extract: true}}}}}}", ONE)
    project.apply()
    assert sorted(os.listdir(project.work("app1") / "app")) == ["a", "b", "lib.jar"]
    assert (project.work("app1") / "app/b").read_text() == "text"


def test_an_archive_that_leads_outside_or_is_damaged_changes_nothing(project, web):
    work = project.work("app1")
    refused = [
        tar({"ok": "a", "../victim": "b"}),
        tar({"ok": "a", f"{work}/victim": "b"}),
        tar({"ok": "a", "out": f"-> {work}"}),
        tar({"ok": "a", "out": "-> ..", "out/victim": "b"}),
        tar({"ok": "a", "a/up": "-> ..", "out": "-> a/up/.."}),
        tar({"ok": "a", "hard": "=> ../victim"}),
        tar({"ok": "a", "pipe": "|"}),
        zipped({"ok": "a", "../victim": "b"}),
        zipped({"ok": "a", "out": "-> ../victim"}),
        tar({"ok": "a", "large": os.urandom(50_000)}, "gz")[:30_000],
        b"<html>Sign in</html>",
    ]
    tasks = (
        f"t{n}: {{target: app{n}, files: {{a: {{content: a}}, app: {{{keys}, extract: true}}}}}}"
        for n, keys in enumerate((offer(web, data) for data in refused), 1)
    )
    project.tasks("\n".join(tasks), ONE.replace("local: 1", f"local: {len(refused)}"))
    assert "cannot unpack the archive" in failure(project, "--keep-going")
    assert [unit["status"] for unit in project.status().values()] == ["failed"] * len(refused)
    assert [
        path for n in range(len(refused)) for path in project.work(f"app{n + 1}").iterdir()
    ] == []


def test_a_link_on_the_node_does_not_lead_members_outside(project, web):
    project.tasks(
        f"f: {{files: {{app: {{{offer(web, tar(APP))}, extract: true, strip: 1}}}}}}", ONE
    )
    work = project.work("app1")
    for name in ("app/bin", "outside"):
        (work / name).mkdir(parents=True)
    (work / "outside/victim").write_text("as it was")
    (work / "app/bin/app").symlink_to("../../outside/victim")
    (work / "app/etc").symlink_to("../outside")
    assert "a link that leads outside" in failure(project)
    project.edit("strip: 1}", "strip: 1}, app/etc: {link: ../outside}")
    project.apply()
    assert tree(work / "outside") == {"victim": "as it was"}
    assert (project.drift(), project.changed("--force=f")) == ({}, {"f": False})


def test_a_new_version_is_mirrored_and_other_tasks_keep_their_files(project, web):
    old, new = offer(web, tar(APP)), offer(web, tar({"v2/bin/new": "#!", "v2/etc/conf": "other"}))
    project.tasks(
        f"""
        app: {{files: {{app: {{{old}, extract: true, strip: 1}}}}}}
        conf:
          files: {{app/etc/conf: {{content: ours}}, app/bin: {{directory: true, purge: true}}}}
        """,
        ONE,
    )
    project.apply()
    app = project.work("app1") / "app"
    assert (project.drift(), (app / "bin/app").exists()) == ({}, True)
    (app / "data").write_text("kept")
    project.edit(old, new)
    assert project.changed() == {"app": True}
    assert tree(app) == {"bin/new": "#!", "etc/conf": "ours", "data": "kept"}
    project.edit("strip: 1", "strip: 1, purge: true")
    project.apply()
    assert (project.drift(), tree(app)) == ({}, {"bin/new": "#!", "etc/conf": "ours"})
    project.edit("strip: 1", "strip: 3")
    assert "lower 'strip'" in failure(project)
