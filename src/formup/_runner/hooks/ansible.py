"""Runs a playbook on this node alone."""

import os

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import ansible_guard, tool
from formup._runner.hooks.ansible_report import conclude, install_callback, read_report
from formup._runner.hooks.ansible_yaml import as_yaml

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]


def run(context: Context, args: "Map") -> None:
    """Run the playbook, and report its changes and outputs. Raises Failure if a task fails."""
    with tool.Tool(context, "ansible-playbook", "ansible-core") as ansible:
        root = tool.bundled_path(context, args["parcel"]) if "parcel" in args else ""
        if "guard" in args:  # Heat's configs have none, and nor have the dry runs of old units.
            ansible_guard.install(context, ansible, root, args["guard"])
        code = ansible.run(_arguments(context, ansible, args), _environment(context, ansible, args))
        ansible_guard.raise_refusal(ansible, root)
        report = read_report(context, ansible, code)
        is_idle = "hosts" in args and report["plays"] and report["plays"] == report["unmatched"]
        if is_idle and not args.get("guard", {}).get("has_play"):
            message = "no play is for this node; give a play 'hosts' that are among: %s"
            raise Failure(message % ", ".join(["all", context.spool.node, *_groups(context, args)]))
        conclude(context, ansible, report, args.get("options", ()))
        if is_idle:
            context.remark = "no play is for this node"


def _groups(context: Context, args: "Map") -> "List[str]":
    return [name for name, hosts in args.get("groups", {}).items() if context.spool.node in hosts]


def _arguments(context: Context, ansible: tool.Tool, args: "Map") -> "List[str]":
    variables = dict(args["variables"], **ansible.variables())
    words = ["--extra-vars", "@" + ansible.write("variables.yml", as_yaml(variables, True))]
    if "inventory" in args:
        words += ["--inventory", args["inventory"]]
    else:
        inventory = as_yaml(_inventory(context, args), False)
        words += ["--inventory", ansible.write("inventory/hosts.yml", inventory)]
        for name, given in args["beside"].items():
            ansible.write(
                "inventory/" + name, given if isinstance(given, str) else as_yaml(given, False)
            )
        # A play for localhost is about this node too, unless that is another node's name.
        implicit = args.get("guard", {}).get("implicit_hosts", ["localhost"])
        words += ["--limit", ",".join([context.spool.node, *implicit[:1]])]
    if args.get("vault_password"):
        words += ["--vault-password-file", ansible.write("vault", args["vault_password"])]
    if context.dry:
        words.append("--check")
    words += args.get("options", [])
    if "text" in args:
        return [*words, ansible.write("playbook.yml", args["text"])]
    return [*words, tool.bundled_path(context, args["parcel"], args["playbook"])]


def _inventory(context: Context, args: "Map") -> "Map":
    """Return the inventory's tree.

    Ansible keeps hosts and groups in the order in which it first meets them. So all hosts come
    first, in the one group that they leave again, and the nesting comes last.
    """
    node, hosts = context.spool.node, dict(args["hosts"])
    hosts[node] = dict(hosts[node], ansible_connection="local")
    if "inventory_file" in args:
        directory, name = os.path.split(args["inventory_file"])
        directory = os.path.normpath(tool.bundled_path(context, args["parcel"], directory))
        hosts[node].update(inventory_dir=directory, inventory_file=os.path.join(directory, name))
    members = {name: {"hosts": dict.fromkeys(nodes)} for name, nodes in args["groups"].items()}
    top: "Map" = dict(members.pop("all", {}), vars={})
    groups: "Map" = dict({"ungrouped": None}, **members)
    groups.update(ungrouped={"hosts": hosts}, all=top)
    if "children" in args:
        top["children"] = _nested("all", dict(args["children"]))
    # An implicit localhost gets the variables of `all`. Other hosts must not inherit this node's.
    if len(hosts) == 1 or not args.get("guard", {}).get("has_hostvars", True):
        top["vars"] = {k: v for k, v in hosts[node].items() if k[:8] != "ansible_"}
    for name, variables in args["group_vars"].items():
        groups.setdefault(name, {}).setdefault("vars", {}).update(variables)
    return groups


def _nested(name: str, children: "Dict[str, List[str]]") -> "Map":
    """Return a group's descendants. Each group is taken out of `children`, to be given once."""
    return {child: {"children": _nested(child, children)} for child in children.pop(name, ())}


def _environment(context: Context, ansible: tool.Tool, args: "Map") -> "Dict[str, str]":
    plugins = [install_callback(ansible)]
    plugins += [
        tool.bundled_path(context, args["parcel"], path) for path in args.get("plugins", ())
    ]
    plugins += filter(None, [context.variable("ANSIBLE_CALLBACK_PLUGINS")])
    defaults = {
        "ANSIBLE_PYTHON_INTERPRETER": "auto_silent",
        "ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS": "ignore",
        "ANSIBLE_RETRY_FILES_ENABLED": "false",
    }
    if "config" in args:
        defaults["ANSIBLE_CONFIG"] = tool.bundled_path(context, args["parcel"], args["config"])
        # A variable would outrank the file, which formup has written with one setting a line.
        if "\ninterpreter_python =" in disk.read(defaults["ANSIBLE_CONFIG"].encode()):
            del defaults["ANSIBLE_PYTHON_INTERPRETER"]
    env = {name: context.variable(name) or value for name, value in defaults.items()}
    return dict(env, ANSIBLE_CALLBACK_PLUGINS=":".join(plugins))
