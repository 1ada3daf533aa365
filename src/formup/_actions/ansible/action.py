"""The `ansible` action."""

import functools
import os
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from formup._actions.ansible.files import find_files
from formup._actions.ansible.inventory import node_inventory
from formup._actions.ansible.own_files import OWN_VARS, without_others
from formup._actions.ansible.refusals import Refusals
from formup._actions.ansible.schema import ANSIBLE
from formup._actions.ansible.together import TogetherAction
from formup._actions.ansible.view import View
from formup._actions.base import ActionContext, TaskAction, WorkBuilder
from formup._actions.tool import TOOL_MEANING, ToolAction, plain_inputs, tag_options
from formup._inventory.nodes import Member
from formup._model.secrecy import secret
from formup._model.values import Value
from formup._model.work import FileBundle
from formup._source.common_shapes import PATH
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Either, Fields, Key, List
from formup._source.tree import Items, Scalar

if TYPE_CHECKING:
    from formup._actions.ansible.former import FormerWork


class AnsibleAction(ToolAction):
    """Runs a playbook, a role or a task list on the node itself, from shipped files."""

    key = Key(Either(PATH, List(), ANSIBLE), TOOL_MEANING)
    hook = "ansible"

    @classmethod
    def read(cls, given: Any, context: ActionContext) -> TaskAction:
        """Make this action, or the one that runs Ansible once for all nodes."""
        if isinstance(given, Fields) and given.get("together") and not given.flawed:
            return TogetherAction(given, context)
        return super().read(given, context)

    def __init__(self, given: Scalar | Items | Fields, context: ActionContext) -> None:
        self._fields = fields = context.long_form(given, "tasks")
        self._context = context
        expressions = context.expressions
        self.has_dry_run = fields.get("drift", True)
        password = fields.get("vault_password")
        self.expressions = [expressions.text(password)] if password else []
        self._files = files = find_files(fields, context, together=False)
        self._settings = files.shipped_paths | {"options": tag_options(fields, "--skip-tags")}
        self._refusals = Refusals(files, fields, context)
        self._own_bundles: dict[str, FileBundle] = {}
        own_vars = [entry for entry in files.bundle.entries if OWN_VARS.search(entry.relative)]
        self._has_own_files, self._secrets = (
            bool(own_vars or files.holders),
            ShippedSecrets(own_vars),
        )
        expressions.folder.has_secrets |= self._secrets.are_likely
        self._view = View.of(files)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the hook's arguments, with an inventory for this node.

        Other nodes are left out unless they are read, or each new one would be a change.
        """
        member, outline = builder.member, self._files.outline
        view, layout = self._view.widened_for([member]), self._context.inventory.layout
        inventory = node_inventory(member, builder.members, layout, view)
        bundle = self._files.bundle if view.has_data else self._bundle_of(member)
        builder.add_bundle("files", bundle)
        builder.add_fingerprint("ansible", Value.public(self._settings))
        builder.add_fingerprint("inventory", inventory)
        builder.add_secrets(self._secrets.under(member.secrecy))
        if builder.is_from_earlier_release:
            self._former.add_fingerprints(builder)
        if outline.may_read_groups and not view.has_hosts:
            inventory = node_inventory(
                member, builder.members, layout, replace(view, has_hosts=True)
            )
        arguments = {"parcel": bundle.digest, "variables": plain_inputs(builder)}
        arguments["guard"] = self._refusals.for_unit(builder) | {"has_hostvars": view.has_data}
        if not outline.names.isdisjoint(("inventory_dir", "inventory_file")):
            file = self._files.inventory_files[member.node.name]
            arguments["inventory_file"] = os.path.relpath(file, self._files.root)
        for expression in self.expressions:
            if password := builder.value(expression, "vault_password"):
                builder.add_fingerprint("vault_password", secret(password.data))
                arguments["vault_password"] = password.data
        return arguments | self._settings | dict(inventory.data)

    def _bundle_of(self, member: Member) -> FileBundle:
        if not self._has_own_files:
            return self._files.bundle
        if (name := member.node.name) not in self._own_bundles:
            self._own_bundles[name] = without_others(
                self._files.bundle, member, self._files.holders
            )
        return self._own_bundles[name]

    @functools.cached_property
    def _former(self) -> "FormerWork":
        from formup._actions.ansible.former import FormerWork

        return FormerWork(self._fields, self._context, self._files.settings)
