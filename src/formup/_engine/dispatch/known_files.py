"""What the state knows of the files on a node. It is all that the engine knows of any action.

A `files` job is told of them, so that it can mirror. The node keeps a manifest of its own, but that
lacks what an earlier formup or another user has shipped, and cannot know which paths the other
tasks still want.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from msgspec.structs import replace

from formup._model.graph import UnitKey
from formup._model.records import Snapshot, Spec, UnitRecord
from formup._model.work import Job, Work

Entry: TypeAlias = dict[str, Any]

_TOLD = ("path", "kind", "root", "target", "size", "sha256", "executable")


def with_known_files(
    job: Job, key: UnitKey, snapshot: Snapshot, wanted: Callable[[str], Job | None] | None = None
) -> Job:
    """Return a job or an audit with what its hook needs of the state.

    `wanted` gives the job that a task is to have on this node. Without it, the stored one counts.
    """
    if job.hook != "files":
        return job
    (task, node), paths = key, _Paths(job.args["files"])
    others = {name: snapshot.units.get((name, node)) for name in snapshot.tasks if name != task}
    record = snapshot.units.get(key)
    own = list(_former(record, job, is_own=True))
    theirs = [
        entry
        for other in others.values()
        for entry in _former(other, job, is_own=False)
        if paths.is_obstructed_by(entry)
    ]
    # Resolving the other tasks takes time, and matters only if something may have to go.
    may_remove = theirs or any(not paths.has(entry) for entry in own)
    if wanted and (may_remove or (record and record.status != "done")):
        jobs = list(map(wanted, others))
    else:
        jobs = [other.spec.audit for other in others.values() if other]
    spared = [e["path"] for each in jobs for e in _entries(each) if paths.is_near(e["path"])]
    label = snapshot.tasks[task].label if task in snapshot.tasks else ""
    told = {"task": label or task, "former": own + theirs, "spared": spared}
    return replace(job, args=job.args | told)


def withdrawn_fingerprints(spec: Spec, work: Work) -> set[str]:
    """Return the names of the stored fingerprints whose files have left a source directory."""
    gone = spec.parts.keys() - work.fingerprints.keys()
    if not gone or work.job.hook != "files":
        return set()
    paths = {entry["path"] for entry in _entries(work.job)}
    relatives = {
        entry["path"].removeprefix(entry["root"].rstrip("/"))
        for entry in _shipped(spec)
        if entry.get("root") in paths and entry["path"] not in paths
    }
    return {
        name
        for name in gone
        for cut in range(len(name))
        if name[cut] == "/" and name[cut:] in relatives and name[:cut] in work.fingerprints
    }


def with_overruled_files(audits: list[Job]) -> list[Job]:
    """Return one node's audits, told that a path which several tasks write is the last one's."""
    last = {entry["path"]: audit for audit in audits for entry in audit.args.get("files", ())}

    def told(audit: Job) -> Job:
        files = [e | {"is_overruled": last[e["path"]] is not audit} for e in audit.args["files"]]
        return replace(audit, args=audit.args | {"files": files})

    return [told(audit) if audit.args.get("files") else audit for audit in audits]


def has_work_files(record: UnitRecord) -> bool:
    """Return whether a unit has put files in the login user's work directory or home."""
    audit = record.spec.audit
    entries = audit.args.get("files", ()) if audit and record.status == "done" else ()
    return any(not entry["path"].startswith("/") for entry in entries)


class _Paths:
    """The paths that one job sets, and how others lie to them."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._kinds = {posixpath.normpath(entry["path"]): entry["kind"] for entry in entries}
        self._parents = {parent for path in self._kinds for parent in _parents(path)}

    def has(self, entry: Entry) -> bool:
        """Return whether the job sets an entry's path, as the same kind of thing."""
        return bool(self._kinds.get(posixpath.normpath(entry["path"])) == entry["kind"])

    def is_near(self, path: str) -> bool:
        """Return whether a path is one of these, or above or below one."""
        path = posixpath.normpath(path)
        return path in self._parents or any(p in self._kinds for p in (path, *_parents(path)))

    def is_obstructed_by(self, entry: Entry) -> bool:
        """Return whether an entry is in the way: it is of another kind, or below a file or link."""
        path = posixpath.normpath(entry["path"])
        kind = self._kinds.get(path, "directory" if path in self._parents else entry["kind"])
        above = (self._kinds.get(parent) for parent in _parents(path))
        return kind != entry["kind"] or any(each in ("file", "link") for each in above)


def _parents(path: str) -> Iterator[str]:
    while (parent := posixpath.dirname(path) or ".") != path:
        yield parent
        path = parent


def _entries(job: Job | None) -> list[Entry]:
    """Return the files, directories and links that a job puts in place."""
    entries = job.args["files"] if job and job.hook == "files" else ()
    return [entry for entry in entries if entry["kind"] != "absent"]


def _former(record: UnitRecord | None, job: Job, *, is_own: bool) -> Iterator[Entry]:
    """Yield what a stored unit has shipped, in the form in which the hook is told of it."""
    if not (record and record.spec.audit):
        return
    notes = {"is_own": is_own, "is_done": record.status == "done"}
    for entry in _shipped(record.spec):
        # For another user, `~` is another directory.
        if record.spec.audit.user == job.user or entry["path"].partition("/")[0] != "~":
            yield {name: entry[name] for name in _TOLD if name in entry} | notes


def _shipped(spec: Spec) -> Iterator[Entry]:
    """Yield the entries of a stored unit, each with its `root` if it is from a source directory.

    An earlier formup has stored no roots. But a directory's entries follow it, and each has a
    fingerprint whose name is that of the directory's, with the entry's relative path added.
    """
    entries = _entries(spec.audit)
    if any("root" in entry for entry in entries):
        yield from entries
        return
    root, names = "", list[str]()
    for entry in entries:
        relative = entry["path"][len(root) :]
        is_from_source = entry["kind"] != "file" or "executable" in entry
        is_below = is_from_source and entry["path"].startswith(f"{root}/")
        if fitting := [name for name in names if is_below and name + relative in spec.parts]:
            names = fitting
        elif entry["kind"] == "directory":
            root = entry["path"].rstrip("/")
            names = [name for name, digest in spec.parts.items() if digest == "(directory)"]
        else:
            names = []
        yield entry | {"root": root or "/"} if names else entry
