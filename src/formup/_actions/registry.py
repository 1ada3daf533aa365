"""Finds the class of an action by its key, be it built in or a plug-in's."""

import importlib
from collections.abc import Mapping
from typing import Any

from formup._actions.base import ActionContext, FaultyAction, TaskAction
from formup._expressions.views import View
from formup._source.collecting import collecting
from formup._source.plugins import HOOKS, installed
from formup._source.shapes import Anything, Key

# Each class is named by its module in this package. The docs list the actions in this order.
BUILT_IN = {
    "run": "script:RunAction",
    "script": "script:ScriptFileAction",
    "files": "files.action:FilesAction",
    "packages": "packages:PackagesAction",
    "users": "users:UsersAction",
    "systemd": "systemd:SystemdAction",
    "sysctl": "sysctl:SysctlAction",
    "modules": "modules:ModulesAction",
    "fetch": "fetch:FetchAction",
    "reboot": "reboot:RebootAction",
    "ansible": "ansible.action:AnsibleAction",
    "puppet": "puppet.action:PuppetAction",
    "hiera": "hiera.action:HieraAction",
    "salt": "salt.action:SaltAction",
    "containers": "containers.action:ContainersAction",
}


def action_class(name: str) -> type[TaskAction]:
    """Import and return the class of an action. Any name that is not built in is a plug-in's."""
    module, _, attribute = BUILT_IN.get(name, "plugin:PluginAction").partition(":")
    found: type[TaskAction] = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
    return found


def built_in_keys() -> Mapping[str, Key]:
    """Return the schema of each built-in action. Its module is imported when that is looked up."""
    return View("action", BUILT_IN, lambda name: action_class(name).key)


def plugin_keys() -> dict[str, Key]:
    """Return the schema of each installed plug-in. Looking for them takes a while."""
    return {
        name: Key(Anything(), f"An action that the module `{module}` adds")
        for name, module in sorted(installed(HOOKS).items())
    }


def read_action(given: Any, context: ActionContext) -> TaskAction:
    """Make a task's action from what its key holds. A faulty one is reported, and does nothing."""
    with collecting(context.diagnostics, context.place):
        return action_class(context.name).read(given, context)
    return FaultyAction()
