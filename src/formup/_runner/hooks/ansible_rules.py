"""What means something else when each node runs a playbook for itself, and how to say so.

`formup check` and the guard on the node both go by these.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Tuple

# Lookups that read files, which are shipped if they are the project's.
FILE_LOOKUPS = [
    "csvfile",
    "file",
    "fileglob",
    "filetree",
    "first_found",
    "ini",
    "password",
    "read_csv",
    "template",
    "unvault",
]
# Lookups that ask nothing of the machine that they run on.
PURE_LOOKUPS = [
    "cartesian",
    "config",
    "dependent",
    "dict",
    "flattened",
    "get_path",
    "index_of",
    "indexed_items",
    "inventory_hostnames",
    "items",
    "list",
    "merge_variables",
    "nested",
    "random_choice",
    "random_pet",
    "random_string",
    "random_words",
    "sequence",
    "subelements",
    "to_paths",
    "together",
    "validate",
    "varnames",
    "vars",
]
PLAY_HOSTS = [
    "ansible_current_hosts",
    "ansible_failed_hosts",
    "ansible_play_batch",
    "ansible_play_hosts",
    "ansible_play_hosts_all",
    "play_hosts",
]
# For each module that reaches beyond its host, its rule.
MODULES = {name: name for name in ("add_host", "fetch", "group_by", "reboot", "synchronize")}
# Modules that never connect, so that it does not matter to whom they are delegated.
UNCONNECTED = [
    "assert",
    "debug",
    "fail",
    "include_vars",
    "pause",
    "set_fact",
    "set_stats",
    "validate_argument_spec",
]

# When a rule applies: always, in a play that has several of the task's nodes, in a task that has
# several nodes, or on a node that is not the controller.
ALWAYS, IN_PLAY, IN_TASK, REMOTE = "always", "play", "task", "remote"

_ONE_BY_ONE = "remove it and give the task a 'rollout'"
_ELSEWHERE = "move that work to a task with 'at'"
_OUTPUTS = "pass the value as an input, from 'node.facts' or a task's outputs"
_INPUT = "pass the value as an input"

# Each rule has its condition, what would differ, and formup's own way to the same end.
RULES: "Dict[str, Tuple[str, str, str]]" = {
    "run_once": (
        IN_PLAY,
        "'run_once' would run on each node, and not once",
        "move that work to a task with 'only: primary'",
    ),
    "serial": (IN_PLAY, "'serial' would not keep the nodes from going all at once", _ONE_BY_ONE),
    "throttle": (IN_PLAY, "'%s' would not keep the nodes from going all at once", _ONE_BY_ONE),
    "order": (IN_PLAY, "'order' would not decide which node goes first", _ONE_BY_ONE),
    "failures": (IN_PLAY, "'%s' would not stop the other nodes when one fails", _ONE_BY_ONE),
    "meta": (IN_PLAY, "'meta: %s' would act on each node alone, and not on all", ""),
    "play_hosts": (IN_PLAY, "'%s' would hold only the node itself", "read 'groups'"),
    "set_stats": (IN_PLAY, "'aggregate' would not add up the nodes' values", "remove it"),
    "leader": (
        IN_PLAY,
        "the other nodes would not wait for the first one at %s, so their order is lost",
        "make one task with 'only: primary', and one that 'needs' it",
    ),
    "plays": (
        IN_TASK,
        "this play would not wait for the other nodes of the play at %s, so their order is lost",
        "make a task of each play, and order those with 'needs'",
    ),
    "hostvars": (IN_TASK, "'%s' of other hosts would be missing from 'hostvars'", _OUTPUTS),
    "unseen_hostvars": (
        ALWAYS,
        "'hostvars' would lack the variables of %s, since no shipped file mentions it",
        "put what reads it into the project",
    ),
    "add_host": (ALWAYS, "the host of 'add_host' would be reached from each node", ""),
    "group_by": (IN_TASK, "a group from 'group_by' would hold only the node itself", ""),
    "delegate_to": (ALWAYS, "'%s' would be carried out from the node itself", _ELSEWHERE),
    "localhost": (
        ALWAYS,
        "a play for '%s' would run on each node, not on the controller",
        _ELSEWHERE,
    ),
    "connection": (
        REMOTE,
        "a local connection would mean the node, not the controller",
        _ELSEWHERE,
    ),
    "connection_test": (
        REMOTE,
        "'ansible_connection' would be 'local', and not 'ssh'",
        "test something else",
    ),
    "remote_user": (
        REMOTE,
        "this would run as formup's user, and not as the remote user '%s'",
        "make that the node's 'ansible_user' or 'ssh.user'",
    ),
    "new_login": (
        REMOTE,
        "'reset_connection' has made no new login, so this would lack the group '%s'",
        "move the rest to a later task, which gets a new login",
    ),
    "reboot": (REMOTE, "'reboot' would end the run that asks for it", "use formup's own 'reboot'"),
    "merge": (
        ALWAYS,
        "'hash_behaviour' would not merge the inventory's values of '%s'",
        "use the filter 'combine'",
    ),
    "fetch": (ALWAYS, "'fetch' would leave the file on the node", "use formup's own 'fetch'"),
    "synchronize": (ALWAYS, "'synchronize' would take the node for the controller", "use 'copy'"),
    "prompt": (ALWAYS, "nobody can answer '%s' on a node", _INPUT),
    "lookup": (ALWAYS, "the lookup '%s' would ask the node, not the controller", _INPUT),
    "file_test": (REMOTE, "'%s' would look at the node's files, not the controller's", _INPUT),
    "outside_file": (
        REMOTE,
        "'%s' would be read on the node, not on the controller",
        "move the file into the project",
    ),
    "preserve": (
        ALWAYS,
        "'preserve' would not keep the mode of %s, since shipped files have 0644 or 0755",
        "write the mode itself",
    ),
    "own_write": (
        ALWAYS,
        "'%s' would be written to the node's copy of the project",
        "write it elsewhere, and use formup's own 'fetch'",
    ),
}
# What no node can do without, whatever `together` says: each with its cause and its remedy.
LACKS = {
    "left_out": (
        "formup could not tell that the playbook needs '%s'",
        "list that file or its directory under 'ship'",
    ),
    "password": (
        "the project has no password file '%s', so each run might make one up",
        "create it, use a generated parameter, or write 'together: true' under 'ansible'",
    ),
}


def explained(rule: str, word: str) -> "Tuple[str, str]":
    """Return the message and the remedy of a rule. `word` is what the playbook has written."""
    if rule in LACKS:
        return LACKS[rule][0] % word, LACKS[rule][1]
    _, message, own_way = RULES[rule]
    ways = ["write 'together: true' under 'ansible'", own_way]
    remedy = ", or ".join(filter(None, ways)) + "; 'together: false' runs it on each node as it is"
    return message.replace("%s", word), remedy
