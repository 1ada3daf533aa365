"""What the state knows of the files on a node. It is all that the engine knows of any action.

A `files` job is told of them, so that it can mirror. The node keeps a manifest of its own, but that
lacks what an earlier formup or another user has shipped, and cannot know which paths the other
tasks still want.
"""

import functools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, TypeAlias

from msgspec.structs import replace

from formup._model.graph import TaskRecord, UnitKey
from formup._model.masking import MASK
from formup._model.records import Snapshot, Spec, UnitRecord
from formup._model.work import Job, Work

Entry: TypeAlias = dict[str, Any]

_TOLD = ("path", "kind", "root", "target", "size", "sha256", "executable", "is_declared")
# What a block and an archive are, as seen from the other paths.
_SEEN_AS = {"block": "file", "archive": "directory"}
# Each task of each node looks at the same paths.
_CACHED_PATHS = 1 << 15
_CACHED_JOBS = 32
_MOST_FAR_PATHS = 4096  # Nodes may each have paths of their own.


def with_known_files(
    job: Job,
    key: UnitKey,
    snapshot: Snapshot,
    wanted: Callable[[str], Job | None] | None = None,
    in_doubt: Callable[[str], Iterable[Job]] = lambda _: (),
    guest_of: str | None = None,
) -> Job:
    """Return a job or an audit with what its hook needs of the state.

    `wanted` gives the job that a task is to have on this node. Without it, the stored one counts.
    `in_doubt` gives jobs of a task that do not count, but whose paths no purge may take.
    `guest_of` is the host that does the job, if the unit has `at`.
    """
    if job.hook != "files":
        return job
    (task, node), paths = key, _Paths.of(job)
    host = guest_of or node
    units = snapshot.units
    stored = [
        other for name in snapshot.tasks if name != task and (other := units.get((name, host)))
    ]
    here = [other for other in stored if other.spec.audit and not other.spec.at]
    near = [other for other in here if paths.is_near_any(other.spec.audit)]
    record = snapshot.units.get(key)
    own = list(_former(record, job, is_own=True))
    formers = (entry for other in near for entry in _former(other, job, is_own=False))
    theirs = list(filter(paths.is_obstructed_by, formers))

    def other_tasks() -> list[str]:
        """Return the tasks whose work for this host is done here, and not elsewhere by `at`."""
        left_out = {task, *(other.task for other in stored if other.spec.at)}
        return [name for name in snapshot.tasks if name not in left_out]

    # Resolving the other tasks takes time, and matters only if something may have to go.
    needs_others = _needs_others(job)
    may_remove = theirs or needs_others or any(not paths.has(entry) for entry in own)
    if wanted and (may_remove or (record and record.status != "done")):
        jobs = list(map(wanted, other_tasks()))
    else:
        jobs = [other.spec.audit for other in (here if needs_others else near)]
    if needs_others:
        jobs += [each for name in other_tasks() for each in in_doubt(name)]
        guests = (r for r in snapshot.units.values() if r.spec.at and host in r.spec.at.hosts)
        jobs += [guest.spec.audit for guest in guests if guest.key != key]
    label = snapshot.tasks[task].label if task in snapshot.tasks else ""
    told = {"task": label or task, "former": own + theirs}
    job = replace(job, args=job.args | told | _of_others(job, paths, jobs))
    known = snapshot.nodes.get(node)
    return as_guest(job, known.node.label if known else node) if guest_of else job


def as_guest(job: Job, node_label: str) -> Job:
    """Return a job whose blocks and mirrored files a host can tell from those of other nodes."""
    if job.hook != "files":
        return job

    def marked(fields: Entry, key: str) -> Entry:
        return fields | {key: f"{fields[key]} for {node_label}"} if key in fields else fields

    files = [marked(entry, "label") for entry in job.args["files"]]
    return replace(job, args=marked(job.args, "task") | {"files": files})


def for_adoption(audit: Job, job: Job, others: Callable[[], Iterable[Job | None]]) -> Job:
    """Return the audit of a job that has never run, with what its hook needs to compare.

    `others` gives the jobs of the node's other tasks.
    """
    if audit.hook != "files" or not _needs_others(job):
        return audit
    archives = {entry["sha256"] for entry in _entries(job) if entry["kind"] == "archive"}
    payloads = tuple(payload for payload in job.payloads if payload.sha256 in archives)
    told = _of_others(job, _Paths.of(job), others())
    return replace(audit, args=audit.args | told, payloads=payloads)


def _needs_others(job: Job) -> bool:
    """Return whether a job has files that only its node can list: to purge, or in an archive."""
    return any(_purges(entry) or entry["kind"] == "archive" for entry in _entries(job))


def _of_others(job: Job, paths: "_Paths", others: Iterable[Job | None]) -> dict[str, Any]:
    """Return what a job's hook is told of the paths that other jobs manage.

    For a purge it is told of all, since only the node knows where their links lead.
    """
    purges = any(map(_purges, _entries(job)))
    spared, archives, owners = [], [], []
    for other in filter(None, others):
        managed = [entry["path"] for entry in _entries(other)] + list(other.paths)
        for path in managed:
            is_own_home = other.user and other.user != job.user and path.partition("/")[0] == "~"
            if purges or paths.is_near(path):
                spared.append(f"~{other.user}{path[1:]}" if is_own_home else path)
        if purges:
            unpacked = (entry for entry in _entries(other) if entry["kind"] == "archive")
            archives += [(entry["path"], other.user == job.user) for entry in unpacked]
            # Its files name it so.
            owners += [other.args["owner"]] if "owner" in other.args else []
    return {"spared": spared} | ({"archives": archives, "owners": owners} if purges else {})


def new_purges(record: UnitRecord | None, work: Work) -> list[str]:
    """Return the directories that a unit is to purge and has not purged so far, for a plan."""
    if work.job.hook != "files" or not any(map(_purges, work.job.args["files"])):
        return []
    paths = [entry["path"] for entry in _entries(work.job) if _purges(entry)]
    if record and record.status == "done":
        known = {entry["path"] for entry in _entries(record.spec.audit) if _purges(entry)}
        paths = [path for path in paths if path not in known]
    return [MASK if any(secret in path for secret in work.secrets) else path for path in paths]


def _purges(entry: Entry) -> bool:
    return bool(entry.get("purge"))


def with_labels(job: Job, tasks: Mapping[str, TaskRecord], resources: Iterable[str]) -> Job:
    """Return a job that is told which of the stack's blocks still have a task, if it has blocks.

    The tasks of procedures are not among the `tasks`. Nor are those that have baked an image, which
    are named after that one of the providers' `resources`.
    """
    if not any(entry["kind"] == "block" for entry in _entries(job)):
        return job
    labels = [task.label or name for name, task in tasks.items()]
    prefixes = ["do:", *(f"{name}." for name in resources)]
    return replace(job, args=job.args | {"labels": labels, "label_prefixes": prefixes})


def withdrawn_fingerprints(spec: Spec, work: Work) -> set[str]:
    """Return the names of the stored fingerprints whose files have left a source directory."""
    gone = spec.parts.keys() - work.fingerprints.keys()
    if not gone or work.job.hook != "files":
        return set()
    entries = _entries(work.job)
    paths = {entry["path"] for entry in entries if entry["kind"] != "directory" or "root" in entry}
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
    last: dict[str, list[Job]] = {}  # by path: the audits that count
    shared: set[str] = set()  # the paths whose last entry leaves the rest of the file to others
    for audit in audits:
        for entry in audit.args.get("files", ()):
            has_settings = not entry.keys().isdisjoint(("mode", "owner", "group"))
            is_tree = entry["kind"] in ("directory", "archive")
            is_shared = entry["kind"] == "block" or entry.get("replace") is False
            if (is_tree and not has_settings) or (is_shared and entry["path"] in shared):
                last.setdefault(entry["path"], []).append(audit)
            else:
                last[entry["path"]] = [audit]
            (shared.add if is_shared else shared.discard)(entry["path"])

    def told(audit: Job) -> Job:
        files = [
            entry | {"is_overruled": not any(each is audit for each in last[entry["path"]])}
            for entry in audit.args["files"]
        ]
        return replace(audit, args=audit.args | {"files": files})

    return [told(audit) if audit.args.get("files") else audit for audit in audits]


def has_work_files(record: UnitRecord) -> bool:
    """Return whether a unit has put files in the login user's work directory or home."""
    audit = record.spec.audit
    entries = audit.args.get("files", ()) if audit and record.status == "done" else ()
    return any(not entry["path"].startswith("/") for entry in entries)


class _Paths:
    """The paths that one job sets, and how others lie to them."""

    def __init__(self, kinds: tuple[tuple[str, str], ...]) -> None:
        self._kinds = {posixpath.normpath(path): _SEEN_AS.get(kind, kind) for path, kind in kinds}
        self._parents = {parent for path in self._kinds for parent in _parents(path)}
        self._far: set[str] = set()  # others' paths that have proved not to be near these

    @staticmethod
    def of(job: Job) -> "_Paths":
        """Return the paths of a `files` job. Nodes that have the same ones share the object."""
        return _shared_paths(tuple(map(itemgetter("path", "kind"), job.args["files"])))

    def is_near_any(self, other: Job | None) -> bool:
        """Return whether another job names any path that is near these."""
        if other is None:
            return False
        entries = other.args["files"] if other.hook == "files" else ()
        named = [*map(itemgetter("path"), entries), *other.paths]
        if self._far.issuperset(named):
            return False
        if any(map(self.is_near, named)):
            return True
        if len(self._far) < _MOST_FAR_PATHS:
            self._far.update(named)
        return False

    def has(self, entry: Entry) -> bool:
        """Return whether the job sets an entry's path, as the same kind of thing."""
        return bool(self._kinds.get(posixpath.normpath(entry["path"])) == entry["kind"])

    def is_near(self, path: str) -> bool:
        """Return whether a path is one of these, or above or below one."""
        path, kinds = posixpath.normpath(path), self._kinds.keys()
        return path in self._parents or path in kinds or not kinds.isdisjoint(_parents(path))

    def is_obstructed_by(self, entry: Entry) -> bool:
        """Return whether an entry is in the way: it is of another kind, or below a file or link."""
        path = posixpath.normpath(entry["path"])
        kind = self._kinds.get(path, "directory" if path in self._parents else entry["kind"])
        above = (self._kinds.get(parent) for parent in _parents(path))
        return kind != entry["kind"] or any(each in ("file", "link") for each in above)


_shared_paths = functools.lru_cache(_CACHED_JOBS)(_Paths)


@functools.lru_cache(_CACHED_PATHS)
def _parents(path: str) -> tuple[str, ...]:
    parents = []
    while (parent := posixpath.dirname(path) or ".") != path:
        parents.append(path := parent)
    return tuple(parents)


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
    # The node's manifest alone knows an archive's files, and those that others edit are nobody's.
    entries = [e for e in _entries(spec.audit) if e["kind"] not in _SEEN_AS]
    entries = [e for e in entries if e.get("replace", True)]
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
