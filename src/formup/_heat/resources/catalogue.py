"""Makes the resource that a definition's type stands for."""

from formup._heat.evaluation import CompileContext
from formup._heat.files.library import TEMPLATE_SUFFIXES
from formup._heat.registry import RegistryMatch
from formup._heat.resources import configs, deployments, groups, servers, simple, wait_conditions
from formup._heat.resources.base import HeatResource, ResourceDefinition
from formup._heat.resources.nested import NestedStack
from formup._model.diagnostics import suggest
from formup._model.errors import InputError

MAX_RESOURCES = 500_000

_TYPES: dict[str, type[HeatResource]] = {
    "OS::Heat::CloudConfig": configs.CloudConfig,
    "OS::Heat::DeployedServer": servers.DeployedServer,
    "OS::Heat::MultipartMime": configs.MultipartMime,
    "OS::Heat::None": simple.NoneResource,
    "OS::Heat::RandomString": simple.RandomString,
    "OS::Heat::ResourceChain": groups.ResourceChain,
    "OS::Heat::ResourceGroup": groups.ResourceGroup,
    "OS::Heat::SoftwareComponent": configs.SoftwareComponent,
    "OS::Heat::SoftwareConfig": configs.SoftwareConfig,
    "OS::Heat::SoftwareDeployment": deployments.SoftwareDeployment,
    "OS::Heat::SoftwareDeploymentGroup": groups.DeploymentGroup,
    "OS::Heat::SoftwareDeployments": groups.DeploymentGroup,
    "OS::Heat::StructuredConfig": configs.StructuredConfig,
    "OS::Heat::StructuredDeployment": deployments.StructuredDeployment,
    "OS::Heat::StructuredDeploymentGroup": groups.StructuredDeploymentGroup,
    "OS::Heat::StructuredDeployments": groups.StructuredDeploymentGroup,
    "OS::Heat::Value": simple.ValueResource,
    "OS::Heat::WaitCondition": wait_conditions.WaitCondition,
    "OS::Heat::WaitConditionHandle": wait_conditions.WaitConditionHandle,
    "OS::Neutron::SecurityGroup": simple.UnenforcedResource,
    "OS::Neutron::SecurityGroupRule": simple.UnenforcedResource,
    "OS::Nova::KeyPair": simple.UnenforcedResource,
    "OS::Nova::Server": servers.NovaServer,
    "AWS::EC2::SecurityGroup": simple.UnenforcedResource,
}


def make_resource(definition: ResourceDefinition, context: CompileContext) -> HeatResource:
    """Return the resource for a definition, by its stack's registry. Raises InputError."""
    name, place, owner = definition.type, definition.place("type"), definition.owner
    context.resource_count += 1
    if context.resource_count > MAX_RESOURCES:
        message = f"the stack has more resources than the limit of {MAX_RESOURCES:,}"
        raise InputError(message, "split it into several stacks")
    if name.endswith(TEMPLATE_SUFFIXES):
        match: RegistryMatch | None = RegistryMatch(context.library.locate(name, owner.file, place))
    else:
        match = owner.registry.find(name, definition.name, _TYPES)
    if match is None:
        raise InputError(f"the type {name} is not supported", _remedy(definition), place)
    if not isinstance(match.target, str):
        return NestedStack(definition, context, match.target, match.entry)
    return _TYPES[match.target](definition, context)


def _remedy(definition: ResourceDefinition) -> str:
    """Return what to do about a type that is not supported."""
    name, entries = definition.type, definition.owner.registry.types
    if name.endswith((".yml", ".json")):
        return f"a template's name must end with {' or '.join(TEMPLATE_SUFFIXES)}"
    if name in entries:
        return f"the registry maps it to {entries[name]}: map that too, or map this to another"
    mapping = f"resource_registry: {{{name}: OS::Heat::None}}"
    map_away = f"to map it away, give an environment with: {mapping}"
    namespace, _, word = name.rpartition("::")
    related = [other for other in (*_TYPES, *entries) if other.startswith(f"{namespace}::")]
    remedy = suggest(word, [other.rpartition("::")[2] for other in related], map_away)
    return remedy if remedy == map_away else f"{remedy} Or, {map_away}"
