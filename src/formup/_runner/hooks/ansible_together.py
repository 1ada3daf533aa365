"""Runs one playbook for many nodes, on the controller.

Ansible reaches the nodes through `_actions/ansible/connection_plugin.py`, which is installed here.
"""

import configparser
import contextlib
import os

from formup._runner.context import Context, Failure, ResultLost
from formup._runner.hooks import tool
from formup._runner.hooks.ansible_report import conclude, install_callback, read_report
from formup._runner.hooks.ansible_yaml import as_yaml
from formup._runner.hooks.stored_project import StoredProject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterator, List

    Map = Dict[str, Any]
    Locate = Callable[[str], str]

# So long a playbook waits for the next apply. Nodes keep the replies to its commands for a day.
PATIENCE = 3600
_LOST = "the result of its command is lost"
_NOT_STARTED, _INTERRUPTED = 127, 99  # exit codes
_CONFIGS = ("ansible.cfg", "~/.ansible.cfg", "/etc/ansible/ansible.cfg")
# The settings that list directories, each with Ansible's default.
_SEARCH_PATHS = {
    "CALLBACK_PLUGINS": "~/.ansible/plugins/callback:/usr/share/ansible/plugins/callback",
    "CONNECTION_PLUGINS": "~/.ansible/plugins/connection:/usr/share/ansible/plugins/connection",
    "ROLES_PATH": "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles",
    "COLLECTIONS_PATH": "~/.ansible/collections:/usr/share/ansible/collections",
}


def run(context: Context, args: "Map") -> None:
    """Run the playbook, and report its changes and outputs.

    Raises Failure if a task fails, and ResultLost if one may have run or not.
    """
    with contextlib.ExitStack() as held:
        ansible = held.enter_context(tool.Tool(context, "ansible-playbook", "formup[ansible]"))
        locate = held.enter_context(StoredProject(context, ansible, args["stored"])).locate
        playbook = held.enter_context(_playbook(locate(args["playbook"]), args["text"]))
        words = [*_options(context, ansible, args, locate), playbook]
        report = _play(context, ansible, words, _environment(context, ansible, args, locate))
        if report["plays"] and report["plays"] == report["unmatched"]:
            raise Failure("no play is for any of the task's nodes; see to the plays' 'hosts'")
        conclude(context, ansible, report, args["options"])


def _play(context: Context, ansible: tool.Tool, words: "List[str]", env: "Dict[str, str]") -> "Map":
    """Run Ansible, and return its report. If it is cut short, its last commands run on unseen."""
    try:
        code = ansible.run(words, env)
    except Failure as failure:
        if failure.exit_code == _NOT_STARTED:
            raise
        cause = str(failure)
        if os.path.exists(ansible.path("connections/abandoned")):
            cause = "formup was away for over %d minutes" % (PATIENCE // 60)
        raise ResultLost("the playbook was cut short: " + cause) from None
    try:
        return read_report(context, ansible, code)
    except Failure as failure:
        if code == _INTERRUPTED or _LOST in ansible.read("plugins/report"):
            raise ResultLost(str(failure), code) from None
        raise


@contextlib.contextmanager
def _playbook(path: str, text: "str | None") -> "Iterator[str]":
    """Give the playbook's path. One that formup has made is written beside the files it names."""
    if text is None:
        yield path
        return
    path = os.path.join(os.path.dirname(path), ".formup-%s.yml" % os.urandom(4).hex())
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)
    try:
        yield path
    finally:
        os.unlink(path)


def _options(context: Context, ansible: tool.Tool, args: "Map", locate: "Locate") -> "List[str]":
    """Return Ansible's options, and write the files that they name."""
    words = ["--connection=ssh", "--extra-vars", "@" + _variables(ansible, args)]
    if args["inventory"]:
        words += ["--inventory", locate(args["inventory"])]
    # Ansible reads a whole directory's `group_vars`, so this file has a directory to itself.
    added = ansible.write("inventory/formup.yml", as_yaml(args["added"], False))
    words += ["--inventory", added]
    others = [name for name in args["hosts"] if name not in context.nodes]
    if others:
        # To name the task's nodes instead would also shut out what `add_host` adds.
        lines = ["all", "localhost", *("!" + name for name in others)]
        words += ["--limit", "@" + ansible.write("limit", "\n".join(lines))]
    if args.get("vault_password"):
        words += ["--vault-password-file", ansible.write("vault", args["vault_password"])]
    return words + (["--check"] if context.dry else []) + list(args["options"])


def _variables(ansible: tool.Tool, args: "Map") -> str:
    """Write the extra variables, and return their file. Ansible has none for single hosts."""
    own = ansible.variables()
    final = dict(args["variables"])
    for name in ("outputs", "primary", "primary_address", "action"):
        final["formup_" + name] = own["formup_" + name]
    final["formup_inputs"] = {name: final.pop(name) for name in args["by_node"]}
    variables: "Map" = {name: {"__ansible_unsafe": value} for name, value in final.items()}
    for name in args["by_node"]:
        variables[name] = "{{ formup_inputs['%s'][inventory_hostname] }}" % name
    return ansible.write("variables.yml", as_yaml(variables, False))


def _environment(
    context: Context, ansible: tool.Tool, args: "Map", locate: "Locate"
) -> "Dict[str, str]":
    """Return the settings that bring the plug-ins in. The user's own stay as they are."""
    config = context.variable("ANSIBLE_CONFIG") or (args["config"] and locate(args["config"]))
    added = {
        "CALLBACK_PLUGINS": [install_callback(ansible)],
        "CONNECTION_PLUGINS": [_install_connections(context, ansible, args)],
        "ROLES_PATH": list(map(locate, args["role_homes"])),
        "COLLECTIONS_PATH": list(map(locate, args["collection_homes"])),
    }
    if args["own_collection"]:
        name, path = args["own_collection"]
        link = ansible.path("collections/ansible_collections/" + name.replace(".", "/"))
        os.makedirs(os.path.dirname(link))
        os.symlink(os.path.abspath(locate(path)), link)
        added["COLLECTIONS_PATH"].append(ansible.path("collections"))
    env = {
        "ANSIBLE_" + name: ":".join([*paths, _search_path(context, name, config)])
        for name, paths in added.items()
        if paths
    }
    if config:
        env["ANSIBLE_CONFIG"] = config
    # Ansible cannot remove its rendered templates if it is killed.
    env["ANSIBLE_LOCAL_TEMP"] = ansible.path("temporary")
    return env


def _search_path(context: Context, name: str, config: str) -> str:
    """Return the directories that Ansible would search, which a variable would otherwise hide."""
    if context.variable("ANSIBLE_" + name):
        return context.variable("ANSIBLE_" + name)
    paths = map(os.path.expanduser, filter(None, [config, *_CONFIGS]))
    path = next(filter(os.path.isfile, paths), os.devnull)
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";")
    parser.read(path, encoding="utf-8")
    given = parser.get("defaults", name.lower(), fallback=_SEARCH_PATHS[name])
    base = os.path.dirname(os.path.abspath(path))
    expanded = (os.path.expanduser(os.path.expandvars(each)) for each in given.split(":"))
    return ":".join(os.path.join(base, each) for each in expanded)


def _install_connections(context: Context, ansible: tool.Tool, args: "Map") -> str:
    """Write the connection plug-in and its settings, and return their directory."""
    nodes = {
        name: dict(node, name=name, user=context.nodes.get(name, node["user"]))
        for name, node in args["nodes"].items()
    }
    settings = {
        "nodes": nodes,
        "socket": os.fsdecode(context.file("socket")),
        "patience": 5 if context.dry else PATIENCE,
        "lost": _LOST,
    }
    for name in ("ssh", "local"):
        ansible.write("connections/%s.py" % name, args["plugin"])
    return os.path.dirname(ansible.write("connections/settings.json", settings))
