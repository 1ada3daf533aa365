import shutil
import subprocess
import sys

from tests.support.project import ROOT


def test_a_wheel_works_outside_the_checkout(tmp_path):
    wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(wheel, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")

    def python(*args):
        env = {"PYTHONPATH": str(tmp_path / "site"), "PATH": "/usr/bin:/bin"}
        return subprocess.check_output([sys.executable, *args], cwd=tmp_path, env=env, text=True)

    assert python("-c", "import formup; print(formup.__file__)").startswith(str(tmp_path))
    python("-m", "formup", "init")
    assert "5 to create" in python("-m", "formup", "apply", "--yes")
    python("-m", "formup", "init", "--example", "postgres", "shop")
    assert "is valid" in python("-m", "formup", "check", "-f", "shop/formup.yaml")


def test_the_demo_answers_and_goes_away(project):
    demo = ("-f", ROOT / "examples/demo/formup.yaml", "--state", "state.db")
    project.apply(*demo)
    ask = [
        sys.executable,
        ROOT / "examples/demo/server.py",
        "ask",
        project.json("outputs", *demo)["url"],
    ]
    try:
        answers = [subprocess.check_output(ask, text=True) for _ in range(2)]
    finally:
        project.run("destroy", "--yes", *demo)
    assert answers == ["Hello from web2, visit 1\n", "Hello from web1, visit 2\n"]
    assert b"refused" in subprocess.run(ask, capture_output=True, check=False).stderr
