"""Every key of the cluster file. docs/cluster-file.md says what each one means."""

import re

from formup._clusterfile.installed import installed_hooks
from formup._model.values import as_boolean
from formup._source.shapes import (
    DURATION,
    FLAG,
    PAUSE,
    Anything,
    Choice,
    Either,
    List,
    ListOf,
    Map,
    MapOf,
    Parsed,
    Record,
    Shape,
    Text,
    whole,
)
from formup._tools import containers

NAME_PATTERN = r"\w[\w.-]{0,99}"
NAME = Text("a name of letters, digits, '_', '-' and '.'", NAME_PATTERN)
_TASK_NAME = Text(
    "one line of text that does not start with '-'", r"(?!-)[^\0-\x1f\x7f-\x9f]{1,200}"
)
_VARIABLE = Text(
    "a name of letters, digits and '_' that starts with neither a digit nor FORMUP_",
    r"(?!FORMUP_)[A-Za-z_]\w*",
)
_HOST = Text("a host name or an IP address", r"[\w:][\w.:-]{0,252}")
_SCRIPT = Text("a script")
_PATH = Text("a path")
_TARGET = Text("a target, such as 'web* and not web1'")
_USER = r"\w[\w.@\\$-]*"


def _mode(text: str) -> int | None:
    match = re.fullmatch(r"(?:0o|0)?([0-7]{3,4})", text)
    return int(match[1], 8) if match else None


def _window(text: str) -> int | float | str | None:
    """A count is an int, and a percentage a float."""
    if match := re.fullmatch(r"([1-9][0-9]{0,8})|([0-9]{1,3}(?:\.[0-9]{1,6})?)%", text):
        return (
            int(match[1]) if match[1] else float(match[2]) if 0 < float(match[2]) <= 100 else None
        )
    return text if text == "quorum" else None


def _sudo(text: str) -> str | None:
    """The user to become, or nothing."""
    flag = as_boolean(text)
    return (
        ("root" if flag else "")
        if flag is not None
        else text
        if re.fullmatch(_USER, text, re.ASCII)
        else None
    )


_SUDO = Parsed("true, false or a user name", _sudo)
PROBE = Record({"probe": _SCRIPT, "timeout": DURATION, "sudo": _SUDO})
_PRIMARY = Either(_TARGET, PROBE)

SSH = Record(
    {
        "host": _HOST,
        "user": Text("a user name", _USER),
        "port": whole(1, 65535),
        "key": _PATH,
        "jump": Text(
            "[user@]host[:port], or several with commas", r"(?!.*[,@]-)[\w\[][\w.@:,\[\]-]*"
        ),
        "python": Text("the name or path of a Python interpreter", r"[\w/][\w./+-]*"),
    },
    {"password": "formup asks for it; better, use a key", "identity_file": "write 'key'"},
)

PARAM = Record(
    {
        "default": Anything(),
        "type": Choice("string", "integer", "number", "boolean", "list", "map"),
        "description": Text(),
        "choices": ListOf(Anything()),
        "secret": FLAG,
        "generate": whole(1, 4096),
        "env": Text("the name of an environment variable", r"[A-Za-z_]\w*"),
        "file": _PATH,
    }
)

_TRANSPORT = Choice("ssh", "local", "pull")

ROLE = Record(
    {
        "nodes": Either(ListOf(Text("a node name")), Record({"local": whole(0, 1000)})),
        "services": ListOf(NAME),
        "primary": _PRIMARY,
        "data": Map(),
        "ssh": SSH,
        "sudo": _SUDO,
        "bootstrap": _SCRIPT,
        "transport": _TRANSPORT,
    },
    {"hosts": "write 'nodes'", "vars": "write 'data'"},
)

NODE = Record(
    {
        "address": _HOST,
        "data": Map(),
        "facts": Map(),
        "ssh": SSH,
        "sudo": _SUDO,
        "transport": _TRANSPORT,
    },
    {
        **dict.fromkeys(("role", "roles"), "list the node under the role, in 'roles'"),
        **dict.fromkeys(SSH.keys, "put it under 'ssh'"),
    },
)

FILE = Record(
    {
        "template": _PATH,
        "content": Text(empty=True),
        "source": _PATH,
        "json": Anything(),
        "absent": FLAG,
        "mode": Parsed('an octal mode, such as "0644"', _mode),
        "owner": Text("a user name or number"),
        "group": Text("a group name or number"),
        "secret": FLAG,
    },
    {"src": "write 'source', or 'template' to have it rendered"},
)

CHECK = Record({"run": _SCRIPT, "timeout": DURATION, "interval": DURATION})
TEARDOWN = Record({"run": _SCRIPT, "at": Choice("node", "primary")})
ROLLOUT = Record(
    {
        "primary": Choice("first", "last"),
        "canary": whole(0, 1_000_000),
        "window": Parsed("a count, a percentage such as 25%, or quorum", _window),
        "per": Text("an expression"),
        "max_failures": whole(0, 1_000_000),
    },
    dict.fromkeys(("batch", "serial"), "write 'window'"),
)
OUTPUT = Record({"secret": FLAG})

_TAGS = dict.fromkeys(("tags", "skip_tags"), ListOf(Text("a tag")))
ANSIBLE = Record(
    {
        "tasks": Either(_PATH, List()),
        "playbook": _PATH,
        "role": Text("a role's name or path"),
        "ship": ListOf(_PATH),
        **_TAGS,
        "gather_facts": FLAG,
        "vault_password": Text("an expression"),
        "drift": FLAG,
    },
    dict.fromkeys(("vars", "extra_vars"), "write 'inputs', beside 'ansible'"),
)
PUPPET = Record(
    {
        "manifest": _PATH,
        "code": Text("Puppet code"),
        "modules": ListOf(_PATH),
        "modulepath": ListOf(_PATH),
        **_TAGS,
        "inputs_as": Choice("facts", "hiera"),
        "hiera": ListOf(_TASK_NAME),
        "drift": FLAG,
    }
)
_LEVEL = Text("a name such as 'common' or 'nodes/db1'", r"\w[\w.:-]*(/\w[\w.:-]*)*")
HIERA = Record(
    {
        "config": _PATH,
        "source": _PATH,
        "data": MapOf("data file", _LEVEL, Anything()),
        "hierarchy": ListOf(Text("a level, such as 'nodes/%{facts.formup_node}'")),
        "secret": FLAG,
    },
    {"datafiles": "write 'data'", "datadir": "write 'source'"},
)
_STATE = Text("a state's name, such as 'nginx.config'", r"[\w*?\[][^\s,]*")
EXCLUDED = Record({"id": Text("a state's id"), "sls": _STATE})
SALT = Record(
    {
        "states": ListOf(_STATE),
        "tree": ListOf(_PATH),
        "pillar": ListOf(_PATH),
        "exclude": ListOf(Either(_STATE, EXCLUDED)),
        "config": Map(),
        "drift": FLAG,
    }
)
CONTAINER = Record(
    dict.fromkeys(containers.KEYS, Anything()),
    {
        "env": "write 'environment'",
        **dict.fromkeys(("net", "network_mode"), "write 'network'"),
        "depends_on": "write 'start_order'",
        "detach": "write 'one_shot: true'",
    },
)

ACTIONS: dict[str, Shape] = {
    "run": _SCRIPT,
    "script": _PATH,
    "files": MapOf("file", _PATH, FILE),
    "reboot": Text("true, or the command that restarts the node"),
    "ansible": Either(_PATH, List(), ANSIBLE),
    "puppet": Either(_PATH, PUPPET),
    "hiera": Either(_PATH, HIERA),
    "salt": Either(ListOf(_STATE), SALT),
    "containers": Either(_PATH, MapOf("container", Text("a name", containers.NAME), CONTAINER)),
}

TASK = Record(
    {
        **ACTIONS,
        "description": Text(),
        "role": ListOf(NAME),
        "target": _TARGET,
        "when": Text("an expression"),
        "on_empty": Choice("fail", "skip"),
        "only": Choice("primary", "others"),
        "once": FLAG,
        "primary": _PRIMARY,
        "rollout": ROLLOUT,
        "needs": ListOf(_TASK_NAME),
        "step": whole(-1_000_000, 1_000_000),
        "watch": ListOf(_TASK_NAME),
        "always": FLAG,
        "idempotent": FLAG,
        "inputs": MapOf("input", _VARIABLE, Anything()),
        "env": MapOf("variable", _VARIABLE, Anything()),
        "outputs": Either(ListOf(NAME), MapOf("output", NAME, OUTPUT)),
        "check": Either(_SCRIPT, CHECK),
        "teardown": Either(_SCRIPT, TEARDOWN),
        "timeout": DURATION,
        "retries": whole(0, 10_000),
        "delay": PAUSE,
        "sudo": _SUDO,
    },
    {
        **dict.fromkeys(("shell", "command", "cmd"), "write 'run'"),
        **dict.fromkeys(("depends_on", "after", "requires"), "write 'needs'"),
        **dict.fromkeys(("hosts", "nodes", "node"), "write 'role' or 'target'"),
        "serial": "write 'rollout: {window: N}'",
        "run_once": "write 'once', or 'only: primary'",
        "become": "write 'sudo'",
        "vars": "write 'inputs'",
        "name": "a task's name is its key; 'description' takes a remark",
        "notify": "put 'watch' on the task that should follow",
    },
    lambda name: Anything() if name in installed_hooks() else None,
)

_TASKS = TASK.keys["tasks"] = MapOf("task", _TASK_NAME, TASK)
_PARAMS = MapOf("parameter", NAME, Either(PARAM, Anything()))

SERVICE = Record(
    {"description": Text(), "params": _PARAMS, "data": Map(), "primary": _PRIMARY, "tasks": _TASKS}
)

_INVENTORY: dict[str, Shape] = {
    "ssh": SSH,
    "roles": MapOf("role", NAME, ROLE),
    "nodes": MapOf("node", Text("a node name"), NODE),
    "groups": MapOf("group", NAME, ListOf(_TARGET)),
}

CLUSTER = Record(
    {
        "name": NAME,
        "description": Text(),
        "params": _PARAMS,
        **_INVENTORY,
        "tasks": _TASKS,
        "outputs": MapOf("output", NAME, Anything()),
    }
)

INVENTORY_KEYS = frozenset(_INVENTORY)
