"""Every key of the cluster file, with its shape and its meaning.

Validation, the JSON Schema and the docs' tables of keys are all made from these.
"""

from formup._clusterfile.schema.actions import ACTIONS
from formup._clusterfile.schema.scalars import (
    DESCRIPTION,
    NAME,
    NAME_PATTERN,
    PATH,
    SCRIPT,
    SUDO,
    TARGET,
    USER_PATTERN,
)
from formup._clusterfile.schema.tasks import PRIMARY, TASK, TASKS
from formup._providers.aws import schema
from formup._source.plugins import PROVIDERS, installed
from formup._source.shapes import (
    FLAG,
    Anything,
    Choice,
    Either,
    Key,
    ListOf,
    Map,
    MapOf,
    Record,
    Templated,
    Text,
    whole,
)

__all__ = ["ACTIONS", "CLUSTER", "INVENTORY", "NAME", "NAME_PATTERN", "SERVICE", "TASK"]

_HOST = Text("a host name or an IP address", r"[\w:][\w.:-]{0,252}")
_JUMP = Text("[user@]host[:port], or several with commas", r"(?!.*[,@]-)[\w\[][\w.@:,\[\]-]*")

SSH = Record(
    {
        "host": Key(_HOST, "The destination, in place of the node's name"),
        "user": Key(Text("a user name", USER_PATTERN), "The login user, as `ssh -l`"),
        "port": Key(whole(1, 65535), "The port, as `ssh -p`"),
        "key": Key(PATH, "A private key's file, as `ssh -i`"),
        "jump": Key(_JUMP, "Jump hosts, as `ssh -J`"),
        "python": Key(
            Text("the name or path of a Python interpreter", r"[\w/][\w./+-]*"),
            "The interpreter. By default `python3`, else `/usr/libexec/platform-python`.",
        ),
    },
    {"password": "formup asks for it; better, use a key", "identity_file": "write 'key'"},
)

PARAM = Record(
    {
        "default": Key(Anything(), "The value if nothing else gives one"),
        "type": Key(
            Choice("string", "integer", "number", "boolean", "list", "map"),
            "`string`, `integer`, `number`, `boolean`, `list` or `map`. Without it, that of the"
            " default; one whose default is a number takes any scalar.",
        ),
        "description": DESCRIPTION,
        "choices": Key(ListOf(Anything()), "The values that are allowed"),
        "env": Key(
            Text("the name of an environment variable", r"[A-Za-z_]\w*"),
            "An environment variable to read. An empty one counts as unset.",
        ),
        "file": Key(PATH, "A file to read, less its final newline"),
        "generate": Key(
            whole(1, 4096),
            "Make up this many letters and digits, and remember them until `destroy`. Secret"
            " unless `secret: false`.",
        ),
        "secret": Key(
            FLAG,
            "Whether it is a [secret](state.md#secrets). Without this, its name and form tell.",
        ),
        "keep": Key(
            FLAG, "With `false`, a value that is given is not [kept](stacks.md#kept-values)"
        ),
        "was": Key(
            ListOf(NAME),
            "Its [earlier name](stacks.md#renaming-a-parameter), or a list of them. It takes over"
            " the generated or kept value.",
        ),
    }
)

_SSH = Key(SSH, f"Settings for [SSH](ssh.md): {', '.join(f'`{key}`' for key in SSH.keys)}")
_DATA = Key(
    Map(),
    "Your own values. Maps merge: services', then roles' in order, then the node's. It is"
    " [not templated](#where-expressions-do-not-work).",
)
_WAS = Key(ListOf(Text("a name")), "Its [earlier name](renaming.md), or a list of them")
_SUDO = Key(SUDO, "The `sudo` of its tasks, unless they have their own")
_SITE = Key(NAME, "The [site](teams.md#sites) whose workers reach it")
_TRANSPORT = Key(
    Choice("ssh", "local", "pull"),
    "`ssh` (default), `local`, or [`pull`](server.md#nodes-that-pull)",
)

MADE = Record(
    {
        "local": Key(whole(0, 1000), "This many local nodes, named after the role"),
        "aws": Key(Templated(schema.GROUP), "The instances of a [node group](aws.md#node-groups)"),
    },
    more=lambda name: Anything() if name in installed(PROVIDERS) else None,
)

USE = Record(
    {
        "use": Key(NAME, "The service's name"),
        "was": Key(ListOf(NAME), "The service's [earlier name](renaming.md), or a list of them"),
    }
)

ROLE = Record(
    {
        "nodes": Key(
            Either(ListOf(Text("a node name")), MADE), "Names as ssh knows them, or a provider"
        ),
        "services": Key(
            ListOf(Either(NAME, USE)),
            "[Services](cluster-file.md#services) that run on its nodes",
        ),
        "was": _WAS,
        "primary": PRIMARY,
        "data": _DATA,
        "ssh": _SSH,
        "sudo": _SUDO,
        "bootstrap": Key(
            SCRIPT, "A shell script that installs Python, run only where none is found"
        ),
        "transport": _TRANSPORT,
        "site": _SITE,
    },
    {"hosts": "write 'nodes'", "vars": "write 'data'"},
)

NODE = Record(
    {
        "was": _WAS,
        "address": Key(_HOST, "Where other nodes reach it. By default `ssh.host`, else its name."),
        "data": _DATA,
        "facts": Key(Map(), "Facts that you declare. They win over gathered ones."),
        "ssh": _SSH,
        "sudo": _SUDO,
        "transport": _TRANSPORT,
        "site": _SITE,
    },
    {
        **dict.fromkeys(("role", "roles"), "list the node under the role, in 'roles'"),
        **dict.fromkeys(SSH.keys, "put it under 'ssh'"),
    },
)

_PARAMS = MapOf("parameter", NAME, Either(PARAM, Anything()))

SERVICE = Record(
    {
        "description": DESCRIPTION,
        "params": Key(
            _PARAMS,
            "Its own parameters; it sees the cluster's too. Its parameter `x` is set by `-P"
            " NAME.x`, by a cluster parameter named `NAME.x`, or else by a plain `x` in either"
            " place.",
        ),
        "data": Key(
            Map(), "Defaults for its nodes' data. By custom they stand under the service's name."
        ),
        "primary": PRIMARY,
        "tasks": Key(
            TASKS,
            "They run on the nodes of every role that lists the service. Elsewhere they are known"
            " as `NAME.TASK`.",
        ),
    }
)

INVENTORY = Record(
    {
        "ssh": _SSH,
        "roles": Key(
            MapOf("role", NAME, ROLE), "Roles and their [nodes](cluster-file.md#nodes), by name"
        ),
        "nodes": Key(
            MapOf("node", Text("a node name"), NODE), "Settings of single nodes, by name or range"
        ),
        "groups": Key(MapOf("group", NAME, ListOf(TARGET)), "[Targets](targets.md), by name"),
        "secret_data": Key(
            MapOf("datum", Text("a path such as db.password"), FLAG),
            "Whether a datum is a [secret](state.md#secrets), whatever its name and form, by path",
        ),
    }
)

STACK = Record(
    {
        "name": Key(NAME, "The stack's name, in place of `NAME-KEY`"),
        "nodes": Key(PATH, "As `--nodes`"),
        "params_file": Key(ListOf(PATH), "As `-e`: a file, or a list of them"),
        "ssh_config": Key(PATH, "As `--ssh-config`"),
        "state": Key(Text("a path or a URL"), "As `--state`"),
    },
    {"params": "put them in a file, and name that under 'params_file'"},
)

CLUSTER = Record(
    {
        "name": Key(
            NAME,
            "The stack's name. Without it: the folder's name, or the file's if that is not"
            " `formup`.",
        ),
        "description": DESCRIPTION,
        "stacks": Key(
            MapOf("stack", Text("a name, or a glob such as pr-*", r"[\w*?][\w.*?-]{0,99}"), STACK),
            "The [environments](stacks.md) that this file serves, by name or glob",
        ),
        "params": Key(_PARAMS, "[Parameters](cluster-file.md#parameters), by name"),
        "aws": Key(Templated(schema.AWS), "The region, and what is to be made [in AWS](aws.md)"),
        **INVENTORY.keys,
        "tasks": Key(TASKS, "[Tasks](cluster-file.md#tasks), by name"),
        "outputs": Key(
            MapOf("output", NAME, Anything()),
            "Values for `formup outputs`, by name. They may hold expressions.",
        ),
    }
)
