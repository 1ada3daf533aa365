"""What there is to do, where, and what came of it.

Node, Job and their parts are stored in the state: add fields with defaults, and rename none.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from formup._model.hosts import LOCALHOST, HostKind
from formup._model.values import NotYetKnown, Value, as_text

# Linux refuses to start a program that has a longer variable.
MAX_VARIABLE_BYTES = 128 * 1024 - 1

IDLE = "idle"  # the hook of a job that has no action, and at most runs `unless` and a check
REMOTE_COMMAND = "remote_command"  # the hook of what a joint job's program asks of a node
# Where a job's arguments have this key, the engine puts in those of the node's other tasks that
# have the same hook.
PEERS = "peers"

Action: TypeAlias = Literal["create", "update", "delete"]
Digest: TypeAlias = Callable[[bytes, bool], str]  # keyed, if the flag is set


class Ssh(Struct, frozen=True, omit_defaults=True):
    """What a node's entry adds to the user's own SSH configuration."""

    host: str | None = None
    user: str | None = None
    port: int | None = None
    key: str | None = None
    jump: str | None = None
    python: str | None = None
    options: tuple[str, ...] = ()  # each as NAME=VALUE
    config: str | None = None

    @property
    def has_proxy(self) -> bool:
        """Whether its `options` say through what to connect, which then replaces `jump`."""
        return any(
            each.lower().startswith(("proxycommand=", "proxyjump=")) for each in self.options
        )


class JumpHost(Struct, frozen=True, omit_defaults=True):
    """A group of a provider's machines, any of which leads to a node."""

    stack: str
    resource: str
    ssh: Ssh
    # Machines come and go, so this is looked up when the node is dialled, and never stored.
    machine: "Node | None" = None


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a machine comes from that a provider has made, and how it is reached."""

    provider: str
    region: str
    outer: str  # the address to dial
    inner: str  # the same, from a jump host
    boots_until: float  # up to this time, it may not answer yet
    jump: JumpHost | None = None


class Node(Struct, frozen=True, omit_defaults=True):
    """A host that units run on, and the way to reach it."""

    name: str
    address: str
    transport: Literal["ssh", "local", "pull", "signals", "provider"] = "ssh"
    ssh: Ssh = Ssh()
    bootstrap: str | None = None
    origin: Origin | None = None
    site: str | None = None  # whose workers reach it
    folder: str | None = None  # the name that it keeps the stack's files under, if not its own

    @classmethod
    def virtual(cls, name: str) -> "Node":
        """Return the entry of a host that is no node of the stack."""
        if name == LOCALHOST:
            return cls(name, "127.0.0.1", "local")
        return cls(name, "", "provider" if HostKind.of(name) is HostKind.PROVIDER else "signals")

    @property
    def label(self) -> str:
        """The name of its folder on the machine, which no renaming changes."""
        return self.folder or self.name

    def labelled(self, label: str) -> "Node":
        """Return this node with that name for its folder."""
        return replace(self, folder=None if label == self.name else label)

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that every job on it gets."""
        return {"FORMUP_NODE": self.name, "FORMUP_ADDRESS": self.address}

    @property
    def host_variables(self) -> dict[str, str]:
        """The environment variables that tell a job where it runs, whichever node it is for."""
        name = "localhost" if self.name == LOCALHOST else self.name
        return {"FORMUP_HOST": name, "FORMUP_HOST_ADDRESS": self.address}

    @property
    def kind(self) -> HostKind:
        """Which kind of host it is."""
        return HostKind.of(self.name)

    @property
    def route(self) -> tuple[object, ...]:
        """All that decides which machine answers."""
        if self.origin:
            return (self.origin.provider,)  # Its name is that of one machine only.
        address = self.address if self.transport == "ssh" else ""
        ssh = self.ssh
        more = filter(None, (ssh.config, *ssh.options))
        return (self.transport, address, ssh.host, ssh.port, ssh.jump, self.site, *more)

    @property
    def login(self) -> tuple[object, ...]:
        """All that decides which machine answers, and as which user."""
        return (*self.route, self.ssh.user)


class Machine(Struct, frozen=True):
    """The marks by which a machine is told from its successor under the same name."""

    id: str  # /etc/machine-id, or empty
    home: str  # where the login user keeps the journal
    token: str  # random, and kept there
    hostname: str = ""

    def replaces(self, old: "Machine") -> bool:
        """Return whether this is another machine than the `old`, and not just another login."""
        if self.id and old.id and self.id != old.id:
            return True
        return self.home == old.home and self.token != old.token


class Check(Struct, frozen=True):
    """A script that has to pass after a job's action, and is tried again until it does."""

    script: str
    timeout: float = 60.0
    interval: float = 1.0
    patience: float | None = None  # no new try begins after this long
    stable: float | None = None  # it has to keep passing for this long
    try_timeout: float | None = None


class Payload(Struct, frozen=True):
    """A file on the controller that is streamed to the node, unless `destination` equals it."""

    source: str
    sha256: str
    size: int
    destination: str


class Fetch(Struct, frozen=True):
    """A file on the node that is copied to the controller, once the job's hook has succeeded."""

    source: str
    destination: str  # as the cluster file gives it, and so perhaps relative to that


class FileEntry(Struct, frozen=True):
    """An entry of a file or directory that goes to nodes as it is."""

    relative: str  # with a slash in front, or empty for the source itself
    kind: Literal["file", "directory", "link"]
    path: str = ""
    sha256: str = ""
    size: int = 0
    executable: bool = False
    data: bytes | None = None  # a small file's content, or a link's target
    private_keys: tuple[str, ...] = ()  # those that it holds, in PEM
    passwords: tuple[str, ...] = ()  # those that it sets, if it is a file of settings

    @property
    def secrets(self) -> tuple[str, ...]:
        """All the secrets that the file holds."""
        return (*self.private_keys, *self.passwords)

    @property
    def content(self) -> str:
        """A file's SHA-256, or a link's target."""
        return (self.data or b"").decode() if self.kind == "link" else self.sha256


class FileBundle(Struct, frozen=True):
    """A directory that a tool works from. Nodes keep it, by its digest."""

    digest: str
    entries: tuple[FileEntry, ...]  # each after its parent


class Shipment(Struct, frozen=True):
    """What a node keeps for a tool to work from, and who has it there.

    A name is a task's claim on file bundles, a bundle's digest, or a path in the work directory.
    """

    user: str  # through sudo, or empty
    names: tuple[str, ...]


class At(Struct, frozen=True, omit_defaults=True):
    """The hosts that do a unit's work in place of its node, and how they were selected."""

    hosts: dict[str, str]  # in order, each with the user to become through sudo, or ""
    scope: str = ""  # if the host is the primary of that
    target: str = ""
    user: str | None = None  # the task's own `sudo`. None leaves it to each host.


class Visit(Struct, frozen=True):
    """An attempt's place among those that a unit makes on its hosts, one after another."""

    is_first: bool  # no host has done this work before it
    is_last: bool
    owed: tuple[str, ...] = ()  # of the last: the hosts that the run goes without
    has_work: bool = True  # if not, no host is left to go to, and nothing is sent anywhere


class Job(Struct, frozen=True, omit_defaults=True):
    """All that a node needs to carry a unit through, with or without the controller."""

    hook: str
    args: dict[str, Any]
    env: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    check: Check | None = None
    timeout: float | None = None
    retries: int = 0
    delay: float = 0.0
    user: str | None = None  # through sudo
    payloads: tuple[Payload, ...] = ()
    outlives_boot: bool = False  # the hook carries on after the node restarts
    parcels: tuple[FileBundle, ...] = ()
    owner: str = ""  # the task for which the node keeps these parcels, in place of its earlier ones
    signal: str = ""  # where this text stands in `args`, the node gets the attempt's signal URL
    once: bool = False  # after its action has succeeded, `retries` repeat only the check
    watched_change: int = 0  # the attempt of a watched task's last change, if that is still owed
    unless: str = ""  # a script that skips the hook if it exits with 0
    kept: tuple[str, ...] = ()  # the outputs that the state has, and a skipped hook need not give
    paths: tuple[str, ...] = ()  # those that a hook other than `files` manages, and `purge` spares
    fetches: tuple[Fetch, ...] = ()
    visit: Visit | None = None  # if it runs for a unit with `at`
    # Of a joint job: the nodes that it works on, each with the user to become there, or "".
    nodes: dict[str, str] = {}


class Teardown(Struct, frozen=True, omit_defaults=True):
    """The job that undoes a unit, and where it runs: on the unit's node, or on the primary.

    If it has `elsewhere`, it runs there instead.
    """

    job: Job
    at: Literal["node", "primary"] = "node"
    elsewhere: At | None = None


class Fingerprint(Struct, frozen=True):
    """One of the things whose change makes a unit run: its script, an input, a file.

    A secret's digest is keyed. So one text has two digests, and to become a secret is no change.
    """

    digest: str
    shown: str  # free of secrets
    is_keyed: bool = False
    text: str | None = None  # as it really is
    digester: Digest | None = None  # set if `digest` is that of `text`

    @classmethod
    def of(cls, value: Value, digest: Digest) -> "Fingerprint":
        """Return the fingerprint of a value, keyed if that holds a secret."""
        text, is_keyed = as_text(value.data), bool(value.secrets)
        shown = as_text(value.shown) if is_keyed else text
        return cls(digest(text.encode(errors="replace"), is_keyed), shown, is_keyed, text, digest)

    def digests(self, *, keyed: bool) -> Iterator[str]:
        """Yield every digest that it may be stored as. Without `keyed`, it asks for no key."""
        yield self.digest
        if self.digester and self.text is not None and (self.is_keyed or keyed):
            yield self.digester(self.text.encode(errors="replace"), not self.is_keyed)


class Work(Struct, frozen=True, kw_only=True):
    """What a unit is to do, with its expressions resolved.

    `job` goes to the node. `fingerprints` tell whether it has changed since it last ran, and while
    planning some may not be known yet. The fields from `watch` on are further terms for when it
    runs, which `decide` reads.
    """

    job: Job
    fingerprints: dict[str, Fingerprint | NotYetKnown]
    unknown: NotYetKnown | None = None  # if set, `job` has gaps and must not run
    at: At | None = None  # where it runs, if not on the unit's node. That is no fingerprint.
    teardown: Teardown | None = None
    shipment: Shipment | None = None  # it goes from the node when the unit does
    withheld: tuple[str, ...] = ()  # other nodes' own, which an earlier formup has shipped too
    secrets: frozenset[str] = frozenset()
    secret_outputs: frozenset[str] = frozenset()
    watch: tuple[str, ...] = ()  # tasks whose change on this node makes it run
    audit: Job | None = None  # succeeds as long as the node is as the job left it
    always: bool = False  # it runs in every apply
    once: bool = False
    idempotent: bool = False  # it is safe to repeat after an unknown result
    always_changes: bool = True  # false where the hook may find nothing to do
    anew: bool = False  # if it runs, that counts as a creation
    passive: bool = False  # unless it is forced, it is only recorded and its node is left alone
    when_replaced: Teardown | None = None  # runs just before the unit is created anew
    is_unedited: bool = False  # its fingerprints have changed only by an upgrade of formup
    due: str = ""  # why it has to run, whatever the state says

    @property
    def known_fingerprints(self) -> dict[str, Fingerprint]:
        """Those of its fingerprints that wait for nothing, by name."""
        return {n: each for n, each in self.fingerprints.items() if isinstance(each, Fingerprint)}

    def watched_keys(self, host: str) -> Iterator[tuple[str, str]]:
        """Yield the units whose change makes it run: those on its nodes, and joint ones."""
        hosts = (*self.job.nodes, LOCALHOST) if self.job.nodes else (host, LOCALHOST)
        return ((task, each) for task in self.watch for each in hosts)

    @property
    def is_transient(self) -> bool:
        """Whether it keeps nothing in place, and only runs when it is due."""
        return self.passive and not self.fingerprints


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How an attempt ended. `void` means that it never started, and now never can."""

    status: Literal["done", "failed", "unknown", "void"]
    exit_code: int | None = None
    message: str = ""
    changed: bool = False
    outputs: dict[str, str] = {}
    machine_id: str | None = None  # the node's new one, if the attempt may have renewed it
    has_acted: bool = False  # a `once` job has failed only after its action had succeeded
    must_linger: str = ""  # it is void because logind would end it with this user's login
    not_rehearsed: str = ""  # what a stand-in has left undone
    is_skipped: bool = False  # its `unless` has passed, so its action has not run
    changed_nodes: tuple[str, ...] | None = None  # those of a joint job, if it can tell
