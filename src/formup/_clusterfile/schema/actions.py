"""The actions that a task can have, and the keys of each."""

from formup._actions.containers import descriptions
from formup._source.common_shapes import EXPRESSION, PATH, SCRIPT, TASK_NAME
from formup._source.shapes import (
    FLAG,
    Anything,
    Choice,
    Either,
    Key,
    List,
    ListOf,
    Map,
    MapOf,
    Numbers,
    Parsed,
    Record,
    Text,
)

# YAML 1.1 reads 0644 as 420, and YAML 1.2 as 644.
_MODE = Parsed(
    'an octal mode, such as "0644"',
    r"(?:0o|0)?[0-7]{3,4}",
    lambda text: int(text, 8),
    Numbers(0, 7777, whole=True),
)
_OWNERSHIP = "A name or a number. Without it, a file keeps its own."

FILE = Record(
    {
        "template": Key(
            PATH,
            "A Jinja file. It may include others, which are looked for beside it and then beside"
            " the cluster file.",
        ),
        "content": Key(Text(empty=True), "Text, with expressions"),
        "source": Key(
            PATH,
            "A file or directory, byte for byte. Links inside it stay links; `.git` and `.formup`"
            " are left out. A directory is [mirrored](cluster-file.md#mirroring).",
        ),
        "json": Key(Anything(), "A value, written as JSON"),
        "absent": Key(FLAG, "`true` removes the file or tree"),
        "mode": Key(
            _MODE,
            "Octal. In a directory, subdirectories and programs get `x` wherever it has `r`."
            " Without it, a file keeps its mode; a new one gets 0644, 0755 if its source is"
            " executable, or 0600 if it holds a secret.",
        ),
        "owner": Key(Text("a user name or number"), _OWNERSHIP),
        "group": Key(Text("a group name or number"), _OWNERSHIP),
        "secret": Key(
            FLAG,
            "The content is a secret: keep it out of plans and the state, and from other users."
            " With `false`, [passwords that it spells out](#files-with-secrets) are none.",
        ),
        "literal": Key(FLAG, "`true` takes `*`, `[`, `$HOME` and the like as part of the name"),
    },
    {"src": "write 'source', or 'template' to have it rendered"},
)

_TAGS = ListOf(Text("a tag"))
_DRIFT = Key(
    FLAG,
    "`false` leaves out the tool's dry run in `formup drift`. Set it where that always finds"
    " something, as with a command that has no guard.",
)

ANSIBLE = Record(
    {
        "tasks": Key(Either(PATH, List()), "A task list, inline or in a file"),
        "playbook": Key(PATH, "A playbook, in place of `tasks`"),
        "role": Key(
            Text("a role's name or path"),
            "A role's name or path, in place of `tasks` or `playbook`",
        ),
        **dict.fromkeys(("tags", "skip_tags"), Key(_TAGS, "As in Ansible")),
        "gather_facts": Key(
            FLAG, "For `tasks` and `role`. True by default; false saves a second or two."
        ),
        "vault_password": Key(
            EXPRESSION, "For encrypted files and values. Give it from a secret parameter."
        ),
        "ship": Key(ListOf(PATH), "More files and directories, for what formup's search misses"),
        "drift": _DRIFT,
    },
    dict.fromkeys(("vars", "extra_vars"), "write 'inputs', beside 'ansible'"),
)

PUPPET = Record(
    {
        "manifest": Key(PATH, "A file or a directory"),
        "code": Key(
            Text("Puppet code"), "Puppet code, in place of `manifest`. formup does not template it."
        ),
        "modules": Key(
            ListOf(PATH),
            "Directories of modules to ship. By default the `modules` beside the manifest, beside"
            " its `manifests` directory, or beside the cluster file.",
        ),
        "modulepath": Key(
            ListOf(PATH),
            "Directories on the node, after those of `modules`. By default Puppet's"
            " `$basemodulepath`.",
        ),
        **dict.fromkeys(("tags", "skip_tags"), Key(_TAGS, "As in Puppet")),
        "inputs_as": Key(
            Choice("facts", "hiera"),
            "`facts` (default; Facter puts their names in lower case), or `hiera`, above all other"
            " data",
        ),
        "hiera": Key(
            ListOf(TASK_NAME),
            "The `hiera` tasks that it reads. By default, all that are on its node.",
        ),
        "drift": _DRIFT,
    }
)

_LEVEL = Text("a name such as 'common' or 'nodes/db1'", r"\w[\w.:-]*(/\w[\w.:-]*)*")
HIERA = Record(
    {
        "config": Key(PATH, "A `hiera.yaml` of yours. Its levels come after those of `hierarchy`."),
        "source": Key(PATH, "A directory of YAML or JSON data files"),
        "data": Key(
            MapOf("data file", _LEVEL, Anything()),
            "Data files by name. A text with an expression in it is final; any other is Hiera's to"
            " interpolate.",
        ),
        "hierarchy": Key(
            ListOf(Text("a level, such as 'nodes/%{facts.formup_node}'")),
            'The order of the data files, without suffixes, as in `["nodes/%{facts.formup_node}",'
            " common]`. By default those of `data`, then `common`.",
        ),
        "secret": Key(FLAG, "Keep all the files' content out of plans"),
    },
    {"datafiles": "write 'data'", "datadir": "write 'source'"},
)

_STATE = Text("a state's name, such as 'nginx.config'", r"[\w*?\[][^ \t-\r,]*")
EXCLUDED = Record(
    {
        "id": Key(Text("a state's id"), "The state that has this id"),
        "sls": Key(_STATE, "A state's name, which must be in the tree"),
    }
)
SALT = Record(
    {
        "states": Key(
            ListOf(_STATE), "The states' names. Without it, the tree's `top.sls` decides."
        ),
        "tree": Key(ListOf(PATH), "The file roots. By default `salt`."),
        "pillar": Key(
            ListOf(PATH), "Pillar roots, with a `top.sls`. Every node gets all of their files."
        ),
        "exclude": Key(
            ListOf(Either(_STATE, EXCLUDED)),
            "States to leave out, each a name, or a map with `id` or `sls`",
        ),
        "config": Key(
            Map(),
            "More minion settings. The node's own `/etc/salt` is not read: Salt's cache, backups"
            " and grains are kept in `~/.formup`.",
        ),
        "drift": _DRIFT,
    }
)

# Any of these values may be an expression, so `_tools.containers` checks them once evaluated.
_WORDS = Key(Anything(), "A list of words, or text that is split as a shell would")
CONTAINER = Record(
    {
        "exec": Key(Anything(), "The name of a running container, in which `command` is run"),
        "command": _WORDS,
        "environment": Key(
            Anything(),
            "A map, or a list of `NAME=VALUE`. Only this key may hold a secret: the others go on a"
            " command line.",
        ),
        "image": Key(Anything(), "Pulled if the node lacks it, before anything is taken down"),
        "entrypoint": _WORDS,
        "volumes": Key(
            Anything(), "[Volumes](containers.md#volumes), each as `SOURCE:TARGET[:OPTIONS]`"
        ),
        **dict.fromkeys(
            (
                *("ports", "network", "user", "restart", "working_dir", "hostname", "pid"),
                *("privileged", "labels", "volumes_from"),
            ),
            Key(Anything(), "As for `docker run`"),
        ),
        "options": Key(Anything(), "More arguments for `docker run`, such as `--memory=1g`"),
        "start_order": Key(
            Anything(), "Lower numbers go first, and equal ones as written. 0 by default."
        ),
        "one_shot": Key(Anything(), "Run it to its end, and remove it"),
        "exit_codes": Key(
            Anything(), "Those that count as success for `one_shot` and `exec`. `[0]` by default."
        ),
    },
    {
        "env": "write 'environment'",
        **dict.fromkeys(("net", "network_mode"), "write 'network'"),
        "depends_on": "write 'start_order'",
        "detach": "write 'one_shot: true'",
    },
)

_TOOL = "[Your own tool](tools.md) does the work"
ACTIONS = {
    "run": Key(
        SCRIPT,
        "A script. Without a shebang it runs under [a shell](ssh.md#the-shell) with `-e` and"
        " `pipefail`. It runs in the node's work directory,"
        " with no input. Its text is **not** templated.",
    ),
    "script": Key(PATH, "The same as `run`, from a file"),
    "files": Key(MapOf("file", PATH, FILE), "[Files](cluster-file.md#files) to write or remove"),
    "reboot": Key(
        Text("true, or the command that restarts the node"),
        "`true`, or a command that restarts the node. It ends when the boot id has changed and the"
        " node answers. Its default `timeout` is 10 minutes.",
    ),
    "ansible": Key(Either(PATH, List(), ANSIBLE), _TOOL),
    "puppet": Key(Either(PATH, PUPPET), _TOOL),
    "hiera": Key(Either(PATH, HIERA), _TOOL),
    "salt": Key(Either(ListOf(_STATE), SALT), _TOOL),
    "containers": Key(
        Either(PATH, MapOf("container", Text("a name", descriptions.NAME), CONTAINER)),
        "[Containers](containers.md), listed or from a Compose file",
    ),
}
