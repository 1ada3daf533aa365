"""Stops Ansible on a node before a task acts whose meaning would not be Ansible's own.

`formup check` refuses what it can see. This sees the rest: what is behind a variable, and what is
in a role that only the node has. It is a callback plug-in, which also wraps a few of Ansible's own
methods, since no callback is told of a lookup or of what an expression reads. One of those
makes the local connection behave as a login would.
"""

import json
import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import ansible_rules, tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

_PLUGIN = r"""
import contextlib, fnmatch, grp, json, os, pwd, re
from ansible import constants, template
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import connection_loader, lookup_loader
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

HOME = os.path.dirname(__file__)
with open(os.path.join(HOME, "terms")) as file:
    TERMS = json.load(file)
NODE, ROOT = TERMS["node"], TERMS["root"]
LEFT_OUT = [os.path.normpath(os.path.join(ROOT, name)) for name in TERMS["left_out"]]
# Workers are forked for each task, and so know what was current then.
NOW = {"hosts": TERMS["nodes"], "play": None, "task": None, "new_groups": []}


def applies(rule):
    if rule not in TERMS["conditions"]:
        return True
    return TERMS["is_strict"] and {
        "always": True,
        "play": NOW["hosts"] > 1,
        "task": TERMS["nodes"] > 1,
        "remote": not TERMS["is_controller"],
    }[TERMS["conditions"][rule]]


def refuse(rule, word="", at=None):
    # The note outlasts 'ignore_errors' and 'rescue'.
    if applies(rule):
        at = at or NOW["task"]
        if not os.path.exists(os.path.join(HOME, "refusal")):
            with open(os.path.join(HOME, "refusal"), "w") as file:
                json.dump([rule, str(word), at.get_path() if hasattr(at, "get_path") else ""], file)
        raise AnsibleError("formup has refused this")


def stop_if_refused():
    if os.path.exists(os.path.join(HOME, "refusal")):
        raise SystemExit(2)  # Ansible carries on after any other exception from a callback.


def is_set(flag):
    return str(flag).lower() not in ("none", "false", "no", "off", "n", "f", "0", "")


def is_below(limit):
    text = str(limit or 0)
    if text.endswith("%"):
        return float(text[:-1]) < 100
    return not text.lstrip("-").isdigit() or 0 < int(text) < NOW["hosts"]


def pattern_of(play):
    hosts = play.hosts if isinstance(play.hosts, list) else [play.hosts]
    return ",".join(part.strip() for each in hosts for part in str(each).split(","))


def check_play(play):
    is_alone_here = TERMS["is_controller"] and TERMS["nodes"] == 1
    if pattern_of(play) in TERMS["implicit_hosts"] and not is_alone_here:
        refuse("localhost", pattern_of(play), play)
    if play.serial and is_below(play.serial[0]):
        refuse("serial", at=play)
    if play.order not in (None, "inventory"):
        refuse("order", at=play)
    if play.max_fail_percentage is not None and float(play.max_fail_percentage) < 100:
        refuse("failures", "max_fail_percentage", play)


def check_keywords(task):
    if is_set(task.run_once) and (task.action.rpartition(".")[2] != "debug" or task.register):
        refuse("run_once")
    if is_set(task.any_errors_fatal):
        refuse("failures", "any_errors_fatal")
    if is_below(task.throttle):
        refuse("throttle", "throttle")


def check_start(task):
    # Check the tasks that no action plug-in carries out.
    module = task.action.rpartition(".")[2]
    if module in ("include_tasks", "include_role"):
        check_keywords(task)
    elif module == "meta":
        what, outer = task.args.get("_raw_params"), task
        while outer and not (outer.when or getattr(outer, "notified_hosts", None)):
            outer = getattr(outer, "_parent", None)
        if what == "clear_host_errors" or (what in ("end_play", "end_batch") and outer):
            refuse("meta", what)
        if what == "reset_connection" and os.getuid():
            groups = set(os.getgrouplist(user_name(), os.getgid())) - {os.getgid(), *os.getgroups()}
            NOW["new_groups"] = [grp.getgrgid(each).gr_name for each in sorted(groups)]


def user_name():
    return pwd.getpwuid(os.getuid()).pw_name


def check_user(action):
    # Refuse what would run as somebody else over SSH. A local connection knows no login.
    if action._connection.become or action._task.action.rpartition(".")[2] in TERMS["unconnected"]:
        return
    user = action._play_context.connection_user
    if user and user not in (TERMS["login"], os.environ.get("SUDO_USER")) and user != user_name():
        refuse("remote_user", user)
    if NOW["new_groups"]:
        refuse("new_login", NOW["new_groups"][0])


def check_action(task):
    module, arguments = task.action.rpartition(".")[2], task.args
    if module in ("gather_facts", "setup") and not task.delegate_to:
        return  # The tags may leave nothing else of the play.
    check_play(NOW["play"])
    check_keywords(task)
    if module not in TERMS["unconnected"] or task.delegate_facts:
        if task.delegate_to and task.delegate_to != NODE:
            refuse("delegate_to", "delegate_to: %s" % task.delegate_to)
        if "local" in (task.connection, task.get_vars().get("ansible_connection")):
            refuse("connection")
    if module in TERMS["modules"]:
        refuse(TERMS["modules"][module])
    if module == "pause" and arguments.get("seconds") is None and arguments.get("minutes") is None:
        refuse("prompt", "pause")
    if module == "set_stats" and is_set(arguments.get("aggregate")):
        if not is_set(arguments.get("per_host")):
            refuse("set_stats")


def is_under(path, homes):
    return any((path + "/").startswith(os.path.join(home, "")) for home in homes)


def check_file(name, search_path, kind, found=None):
    # Refuse a file of the controller's, and one that the project has but the node has not.
    name = os.path.expanduser(str(name))
    homes = [ROOT, constants.DEFAULT_LOCAL_TMP, "/dev/null"] + TERMS["own_directories"]
    homes += search_path
    if os.path.isabs(name) and not is_under(os.path.normpath(name), map(os.path.normpath, homes)):
        refuse("outside_file", name)
    for path in (os.path.join(home, sub, name) for home in search_path for sub in (kind or "", "")):
        path = os.path.normpath(path)
        if found and path == os.path.normpath(found):
            return
        for each in LEFT_OUT:
            if each.count("/") == path.count("/") and fnmatch.fnmatchcase(each, path):
                refuse("left_out", os.path.relpath(each, ROOT))


def check_lookup(name, plugin, terms, variables):
    short, base = name.rpartition(".")[2], plugin._loader.get_basedir()
    if short not in TERMS["lookups"]:
        refuse("lookup", name)
    for term in terms if short in ("fileglob", "password") else ():
        if short == "fileglob":
            check_file(term, list(variables.get("ansible_search_path", [])) + [base], "files")
            continue
        term = re.sub(r" +\w+=.*", "", str(term))
        check_file(term, [base], "")
        path = plugin._loader.path_dwim(term)
        if is_under(path, [ROOT]) and not os.path.exists(path):
            refuse("password", os.path.relpath(path, base))


def trap(rule, word):
    # Return a variable's value that refuses when it is read.
    text = "{{ lookup('formup_trap', '%s', '%s') }}" % (rule, word)
    return getattr(template, "trust_as_template", str)(text)


def around(owner, name):
    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))
    return install


@around(ActionBase, "__init__")
def _(original, self, *given, **named):
    original(self, *given, **named)
    if os.path.exists(os.path.join(HOME, "refusal")):  # A filter may have swallowed the error.
        raise AnsibleError("formup has refused this")
    check_action(self._task)  # By now its 'when' has held, and its keywords have their values.
    check_user(self)


@around(connection_loader.get("local", class_only=True), "exec_command")
def _(original, self, *given, **named):
    # Start a command as a login does: at home, and without the settings of this run.
    if not TERMS["is_like_login"]:
        return original(self, *given, **named)
    home = os.path.expanduser("~")
    self.cwd = os.fsencode(home if os.path.isdir(home) else "/")
    settings = {name: os.environ.pop(name) for name in list(os.environ) if name[:8] == "ANSIBLE_"}
    try:
        return original(self, *given, **named)
    finally:
        os.environ.update(settings)


@around(lookup_loader, "get")
def _(original, name, *given, **named):
    plugin = original("list" if name == "formup_trap" else name, *given, **named)
    if plugin is not None and not named.get("class_only"):
        @around(plugin, "run")
        def _(run, terms, variables=None, **options):
            if name == "formup_trap":
                refuse(*terms)
            check_lookup(str(name), plugin, terms, variables or {})
            return run(terms, variables=variables, **options)
    return plugin


@around(DataLoader, "path_dwim_relative_stack")
def _(original, self, paths, dirname, source, *given, **named):
    found = None
    try:
        found = original(self, paths, dirname, source, *given, **named)
        return found
    finally:
        if source:
            check_file(source, list(paths) + [self.get_basedir()], dirname, found)


@around(VariableManager, "_get_magic_variables")
def _(original, *given, **named):
    variables = original(*given, **named)
    if applies("play_hosts"):
        variables.update((n, trap("play_hosts", n)) for n in TERMS["play_hosts"] if n in variables)
    return variables


@around(HostVars, "raw_get")
def _(original, self, host):
    variables = original(self, host)
    if host == NODE or host in TERMS["implicit_hosts"] or not isinstance(variables, dict):
        return variables
    if not TERMS["has_hostvars"]:
        refuse("unseen_hostvars", host)
    if not applies("hostvars"):
        return variables
    # What this node has come by during the run, or what any task sets, the others may have too.
    own, manager = original(self, NODE), self._variable_manager
    facts = list(own.get("ansible_facts") or ())
    names = [name for fact in facts for name in (fact, "ansible_" + fact) if name in own]
    names = [name for name in names if name not in variables] + ["ansible_facts"] * bool(facts)
    names += (name for name in TERMS["set_names"] if name not in variables)
    for cache in (manager._nonpersistent_fact_cache, manager._vars_cache):
        names += cache.get(NODE, ())
    return dict(variables, **{name: trap("hostvars", name) for name in names})


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "formup_guard"

    def v2_playbook_on_play_start(self, play):
        stop_if_refused()
        NOW.update(play=play, task=None, hosts=TERMS["plays"].get(pattern_of(play), TERMS["nodes"]))

    def v2_playbook_on_task_start(self, task, is_conditional=False):
        NOW["task"] = task
        with contextlib.suppress(AnsibleError):
            check_start(task)
        stop_if_refused()

    v2_playbook_on_handler_task_start = v2_playbook_on_task_start
"""


def install(context: Context, ansible: tool.Tool, root: str, terms: "Dict[str, Any]") -> None:
    """Write the plug-in among the run's callbacks, with what it needs to know of this run."""
    known = ansible_rules.FILE_LOOKUPS + ansible_rules.PURE_LOOKUPS
    rules = {
        "node": context.spool.node,
        "root": os.path.normpath(root),
        "own_directories": [context.spool.work.decode(), ansible.outputs],
        "conditions": {name: rule[0] for name, rule in ansible_rules.RULES.items()},
        "modules": ansible_rules.MODULES,
        "unconnected": ansible_rules.UNCONNECTED,
        "play_hosts": ansible_rules.PLAY_HOSTS,
        "lookups": known + terms["own_lookups"],
    }
    ansible.write("plugins/terms", dict(terms, **rules))
    ansible.write("plugins/formup_guard.py", _PLUGIN)


def raise_refusal(ansible: tool.Tool, root: str) -> None:
    """Raise Failure if the plug-in has refused something. `root` is where the project's copy is."""
    text = ansible.read("plugins/refusal")
    if text:
        rule, word, place = json.loads(text)
        place = place.replace(root.rstrip("/") + "/", "")
        raise Failure(
            (place + ": " if place else "") + "; ".join(ansible_rules.explained(rule, word))
        )
