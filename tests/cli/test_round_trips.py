"""More files cost no more round trips. The times are in `benchmarks/transfers.py`."""

import os

import pytest

from formup._transport.channel import Channel

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}"


@pytest.fixture
def requests(monkeypatch):
    """The op of each request that is sent, with how many others are then unanswered."""
    sent, ask = [], Channel.ask

    def noted(self, op, kind, **fields):
        sent.append((op, len(self._requests)))
        return ask(self, op, kind, **fields)

    monkeypatch.setattr(Channel, "ask", noted)
    return sent


def test_small_files_share_requests_and_all_arrive(project, requests):
    files = {f"d{n % 7}/f{n}": os.urandom(5000) for n in range(500)} | {"empty": b""}
    files |= {"twin": files["d2/f499"], "large": os.urandom(1 << 20)}
    for name, data in files.items():
        project.write("", f"tree/{name}")
        (project.path / "tree" / name).write_bytes(data)
    project.tasks("ship: {files: {tree: {source: tree}}}", ONE)
    project.apply()
    tree = project.work("app1") / "tree"
    arrived = {str(p.relative_to(tree)): p.read_bytes() for p in tree.rglob("*") if p.is_file()}
    assert arrived == files
    assert 0 < [op for op, _ in requests].count("upload") <= sum(map(len, files.values())) >> 18


def test_all_files_of_a_fetch_are_asked_for_at_once(project, requests):
    project.work("app1").mkdir(parents=True)
    for number in range(40):
        (project.work("app1") / f"f{number}").write_text(str(number))
    project.tasks(f"keep: {{fetch: { ({f'out/{n}': f'f{n}' for n in range(40)}) }}}", ONE)
    project.apply()
    assert [(project.path / f"out/{n}").read_text() for n in range(40)] == list(map(str, range(40)))
    assert [waiting for op, waiting in requests if op == "describe"] == list(range(40))
