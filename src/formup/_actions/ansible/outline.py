"""What can be told of a playbook without running it: its plays, tasks and expressions."""

from pathlib import Path

from msgspec import Struct

from formup._actions.ansible.syntax import Task
from formup._model.diagnostics import Place
from formup._source.tree import Pairs, Scalar, Tree

# In the name of a file: a part that only a run can tell.
ANY = "\0"
# In the name of a file: the mark on both sides of a directory of the project, as `playbook_dir`.
HERE = "\1"


class Play(Struct, eq=False):
    """A play, and the terms of its `hosts`. It has none if only a run can tell them."""

    written: Pairs
    hosts: Scalar
    terms: list[str] | None
    directory: Path  # its playbook's


class Scope(Struct, frozen=True):
    """Where in a playbook something stands, with all that it inherits there."""

    top: Path  # the playbook's directory
    here: tuple[Path, ...] = ()  # those of its own file, and of the files that include that
    roles: tuple[Path, ...] = ()  # its own role, and those that lead to it
    play: Play | None = None
    is_certain: bool = False  # it is known to be reached, but for any `when`
    is_conditional: bool = False  # some hosts may reach it, and others not
    conditions: tuple[Scalar, ...] = ()  # those under `when` that speak of the host's name
    tags: frozenset[str] = frozenset()
    gates: frozenset[frozenset[str]] = frozenset()  # the tags of each include that leads here
    keywords: tuple[tuple[str, Scalar], ...] = ()  # those that may concern other hosts
    collections: tuple[str, ...] = ()
    loops: tuple[Place, ...] = ()  # the includes with a loop that lead here
    hosts: frozenset[str] | None = None  # if it is in a variable that only these hosts have

    @property
    def identity(self) -> object:
        """All that makes it worth following a file again."""
        return self if self.is_certain else (self.top, self.roles[:1], self.loops[-2:], self.hosts)


class Step(Struct, frozen=True):
    """A task that is known to be reached, or an include that cannot be followed for certain."""

    task: Task
    scope: Scope
    is_opaque: bool = False  # it stands for tasks that are not among the steps


class Mention(Struct, frozen=True):
    """Something that a reached expression or argument names."""

    name: str
    place: Place
    scope: Scope


class Outline(Struct):
    """The findings of a search through a playbook."""

    plays: list[Play] = []
    steps: list[Step] = []
    lookups: list[Mention] = []
    file_tests: list[Mention] = []  # tests and filters that look at the controller's disk
    outside_files: list[Mention] = []  # those that are read by an absolute path
    own_writes: list[Mention] = []  # files that a task writes into the project
    lost_modes: list[Mention] = []  # files whose mode a task is to preserve, and shipping does not
    play_hosts: list[Mention] = []  # variables such as `ansible_play_hosts`
    foreign_variables: list[Mention] = []  # those that are read of other hosts
    connections: list[Mention] = []  # values that the playbook gives `ansible_connection`
    connection_tests: list[Mention] = []  # where it asks whether that is `local` or `ssh`
    names: set[str] = set()  # every word in an expression
    result_names: set[str] = set()  # those under `register`
    fact_names: set[str] = set()  # the other variables that tasks give a host
    defined_names: set[str] = set()  # all that have a value in some file
    written: set[str] = set()  # the absolute names of what it may write on the controller
    fetched_into: set[str] = set()  # the directories in which `fetch` makes one for each host
    missing: dict[tuple[str, str], Place] = {}  # what the project lacks, by its noun and name
    own_lookups: set[str] = set()  # the project's own plug-ins
    is_partial: bool = False  # it uses a role or a playbook that cannot be read here
    has_unread_variables: bool = False  # a file of them is encrypted

    @property
    def may_read_groups(self) -> bool:
        """Whether the playbook may turn out to need all hosts' names, though no file shows it."""
        is_open = self.is_partial or self.has_unread_variables or "groups" in self.names
        return is_open or any(play.terms is None for play in self.plays)

    def note_missing(self, noun: str, mention: Mention) -> None:
        """Note a name that the project lacks, unless it is a role's own business or the node's."""
        name = mention.name
        if not (mention.scope.roles or ANY in name or name.startswith(("/", "~"))):
            self.missing.setdefault((noun, name.split(HERE)[-1].lstrip("/")), mention.place)


class Definition(Struct, frozen=True, eq=False):
    """One value that a variable is given, and where."""

    value: Tree
    scope: Scope
    is_weak: bool = False  # it is a role's default, which any other definition outranks
