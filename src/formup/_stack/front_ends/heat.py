"""The front end for Heat templates."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from formup._clusterfile.cluster import read_node_list
from formup._clusterfile.params import Params
from formup._heat.bindings import Host
from formup._heat.files.library import normal
from formup._heat.files.tree import JinjaTree, find_roles
from formup._heat.frontend import HeatInputs, HeatTemplate
from formup._inventory.nodes import Inventory
from formup._model.blueprint import Blueprint
from formup._model.errors import InputError
from formup._model.kept import KeptResolver, Offer
from formup._model.moves import Labels
from formup._model.pool import EmptyPool
from formup._model.records import Snapshot
from formup._model.work import Digest, Node
from formup._stack.front_ends.base import FrontEnd, FrontEndInputs
from formup._stack.option_files import ENVIRONMENTS, NETWORKS, NODES, ROLES


class HeatFrontEnd(FrontEnd):
    """Reads a template with its environments, and the nodes that its servers may be bound to."""

    kept_options = (NODES, ROLES, NETWORKS, ENVIRONMENTS)

    def __init__(self, inputs: FrontEndInputs) -> None:
        self._inputs = inputs
        self._options = inputs.options
        self._salt = ""

    def inventory(self, salt: str, metadata: Mapping[str, Any], labels: Labels) -> Inventory:
        """Return the nodes that `--nodes` lists. A template itself has none."""
        inputs = self._inputs
        if nodes := inputs.files.file(NODES):
            return read_node_list(nodes, inputs.folder, salt, labels, inputs.diagnostics)
        return Inventory()

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        """Return the defaults of the top template's parameters, which takes loading it."""
        self.load(stack, "")
        return self._template.defaults

    def load(self, stack: str, salt: str) -> None:
        """Read the template, all that it refers to, its environments and the nodes."""
        options, inputs = self._options, self._inputs
        tree = None if options.is_submitted else self._jinja_tree()
        self._keeper = KeptResolver(inputs.kept_values(), options.reset)
        assignments = options.params if inputs.stored_params is None else inputs.stored_params
        environments = inputs.files.environments()
        request = HeatInputs(
            template=options.file,
            environments=environments,
            assignments=assignments,
            tree=tree,
            is_submitted=options.is_submitted,
            resolver=self._keeper,
            stack_id=options.stack_id,
            unhealthy=options.unhealthy,
        )
        self._template = HeatTemplate(request, inputs.folder, inputs.diagnostics)
        self._salt, self._listed = salt, self.inventory(salt, {}, Labels())
        if options.is_submitted:
            refuse_local_nodes(self._listed)

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Bind the servers to the listed nodes, and turn the deployments into units."""
        labels, listed = snapshot.node_labels(), self._listed
        if labels.taken or listed.formers.nodes:
            listed = self.inventory(self._salt, {}, labels)
        hosts = {}
        for name, member in listed.members.items():
            # Heat's agent runs as root, and templates count on that.
            usual = None if member.node.transport == "local" else "root"
            user = usual if member.sudo is None else member.sudo or None
            hosts[name] = Host(member.node, member.roles, user)
        make_host = self._stand_in if self._options.stand_ins else None
        pool = self._inputs.pool() if snapshot.id else EmptyPool()  # `check` reads no state.
        blueprint = self._template.blueprint(stack, hosts, snapshot, digest, pool, make_host)
        return replace(blueprint, roles=listed.roles, formers=listed.formers)

    def params(self) -> Params:
        """Return the values that `-P` has given or the stack has kept."""
        values = self._template.assigned()
        kept = self._keeper.result([name for name, value in values.items() if value.secrets])
        return Params(set(self._template.defaults), values, kept=kept, held=self._keeper.held)

    def definition_fields(self) -> dict[str, Any]:
        """Return the paths of the environments, the roles and the networks."""
        files, original = self._inputs.files, self._inputs.folder.original
        roles, networks = files.file(ROLES), files.file(NETWORKS)
        return {
            "environments": list(map(original, files.environments())),
            "roles": roles and original(roles),
            "networks": networks and original(networks),
        }

    def _jinja_tree(self) -> JinjaTree | None:
        """Return the TripleO tree that has the roles at its root, or that the template is in."""
        inputs = self._inputs
        roles, networks = inputs.files.file(ROLES), inputs.files.file(NETWORKS)
        if not (roles := roles or find_roles(self._options.file.parent)):
            return None
        return JinjaTree(normal(roles).parent, roles, networks, inputs.folder, inputs.diagnostics)

    def _stand_in(self, name: str, others: Mapping[str, Host]) -> Host:
        """Make a host up for a server that no listed node is left for."""
        assert self._options.stand_ins
        taken = {host.node.address for host in others.values()}
        return Host(Node(name, self._options.stand_ins.make_address(name, taken)), (), None)


def refuse_local_nodes(inventory: Inventory) -> None:
    """Raise InputError if a stranger's template could run something on the server itself."""
    for name, member in inventory.members.items():
        if member.node.transport == "local":
            remedy = "a submitted template must run nothing on the server: list no such node"
            raise InputError(f"{name} is a local node", remedy)
