"""Runs a playbook on this node alone."""

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool
from formup._runner.hooks.ansible_report import conclude, install_callback, read_report
from formup._runner.hooks.ansible_yaml import as_yaml

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]


def run(context: Context, args: "Map") -> None:
    """Run the playbook, and report its changes and outputs. Raises Failure if a task fails."""
    with tool.Tool(context, "ansible-playbook", "ansible-core") as ansible:
        code = ansible.run(_arguments(context, ansible, args), _environment(context, ansible, args))
        report = read_report(context, ansible, code)
        if "hosts" in args and report["plays"] and report["plays"] == report["unmatched"]:
            message = "no play is for this node; give a play 'hosts' that are among: %s"
            raise Failure(message % ", ".join(["all", context.spool.node, *_groups(context, args)]))
        conclude(context, ansible, report, args.get("options", ()))


def _groups(context: Context, args: "Map") -> "List[str]":
    return [name for name, hosts in args.get("groups", {}).items() if context.spool.node in hosts]


def _arguments(context: Context, ansible: tool.Tool, args: "Map") -> "List[str]":
    variables = dict(args["variables"], **ansible.variables())
    words = ["--extra-vars", "@" + ansible.write("variables.yml", as_yaml(variables, True))]
    if "inventory" in args:
        words += ["--inventory", args["inventory"]]
    else:
        inventory = as_yaml(_inventory(context.spool.node, args), False)
        words += ["--inventory", ansible.write("inventory/hosts.yml", inventory)]
        for name, given in args["beside"].items():
            ansible.write(
                "inventory/" + name, given if isinstance(given, str) else as_yaml(given, False)
            )
        words += ["--limit", context.spool.node + ",localhost"]
    if args.get("vault_password"):
        words += ["--vault-password-file", ansible.write("vault", args["vault_password"])]
    if context.dry:
        words.append("--check")
    words += args.get("options", [])
    if "text" in args:
        return [*words, ansible.write("playbook.yml", args["text"])]
    return [*words, tool.bundled_path(context, args["parcel"], args["playbook"])]


def _inventory(node: str, args: "Map") -> "Map":
    hosts = dict(args["hosts"])
    hosts[node] = dict(hosts[node], ansible_connection="local")
    groups: "Map" = {
        name: {"hosts": dict.fromkeys(nodes)} for name, nodes in args["groups"].items()
    }
    groups["all"] = {"hosts": hosts, "vars": {}}
    # A play for localhost is about this node too. Other hosts must not inherit its data, though.
    if len(hosts) == 1:
        groups["all"]["vars"] = {k: v for k, v in hosts[node].items() if k[:8] != "ansible_"}
    for name, variables in args["group_vars"].items():
        groups.setdefault(name, {}).setdefault("vars", {}).update(variables)
    return groups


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
    env = {name: context.variable(name) or value for name, value in defaults.items()}
    return dict(env, ANSIBLE_CALLBACK_PLUGINS=":".join(plugins))
