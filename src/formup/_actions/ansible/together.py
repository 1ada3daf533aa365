"""The `ansible` action with `together: true`: one real run of Ansible for all of a task's nodes."""

import os
from pathlib import Path
from typing import Any

from formup._actions.ansible.files import find_files
from formup._actions.ansible.shared_inventory import SharedInventory
from formup._actions.ansible.view import View
from formup._actions.base import ActionContext, TaskAction, WorkBuilder
from formup._actions.tool import plain_inputs, tag_options
from formup._model.secrecy import secret
from formup._model.values import Value
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Fields


class TogetherAction(TaskAction):
    """Runs a playbook where formup runs, in the project's own folder.

    Its paths are relative to that folder, so that another checkout can look for drift. Files are
    shipped only for a rollback, whose files the project no longer has.
    """

    hook = "ansible_together"
    is_joint = gives_outputs = varies_by_node = ships_bundles = True
    idempotent = False

    def __init__(self, fields: Fields, context: ActionContext) -> None:
        expressions = context.expressions
        self._folder = folder = expressions.folder
        self._project = folder.original(expressions.bases[-1])
        self.has_dry_run = fields.get("drift", True)
        password = fields.get("vault_password")
        self.expressions = [expressions.text(password)] if password else []
        self._files = files = find_files(fields, context, together=True)
        self._inventory = SharedInventory(context, View.of(files))
        variables = [entry for entry in files.bundle.entries if "_vars/" in entry.relative]
        self._secrets = ShippedSecrets(variables)
        folder.has_secrets |= self._secrets.are_likely
        self._settings = {
            "playbook": self._relative(files.playbook),
            "config": files.config and self._relative(files.config),
            "options": tag_options(fields, "--skip-tags"),
        }

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the hook's arguments. The builder has fingerprinted the nodes."""
        files, source = self._files, self._inventory.source
        builder.add_listing("files", files.bundle)
        builder.add_fingerprint("ansible", Value.public(self._settings))
        builder.add_fingerprint("inventory", self._inventory.as_read(builder))
        builder.add_secrets(self._secrets.under(builder.member.secrecy))
        if vaults := self._inventory.vaults(builder):
            builder.add_fingerprint("vaults", Value.public(vaults))
        own = files.own_collection
        arguments = {
            "text": files.text,
            "role_homes": list(map(self._relative, files.role_homes)),
            "collection_homes": list(map(self._relative, files.collection_homes)),
            "own_collection": own and [own[0], self._relative(own[1])],
            "stored": self._stored(builder) if self._folder.is_mirrored else [],
            "inventory": source and self._relative(source),
            "variables": plain_inputs(builder),
            "by_node": builder.inputs_by_node(),
        }
        for expression in self.expressions:
            if password := builder.value(expression, "vault_password"):
                builder.add_fingerprint("vault_password", secret(password.data))
                arguments["vault_password"] = password.data
        return arguments | self._settings | self._inventory.arguments(builder)

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """Return the arguments for check mode, which always reads the project's own files."""
        return super().comparison(arguments | {"stored": []})

    def _stored(self, builder: WorkBuilder) -> list[tuple[str, str]]:
        """Ship a stored definition's files, and return each bundle's place and its digest."""
        bundles = [(self._files.root, self._files.bundle)]
        bundles += [self._inventory.packed()] if self._inventory.source else []
        for _, bundle in bundles:
            builder.ship(bundle)
        return [(self._relative(root), bundle.digest) for root, bundle in bundles]

    def _relative(self, path: Path) -> str:
        return os.path.relpath(self._folder.original(path), self._project)
