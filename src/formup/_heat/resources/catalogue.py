"""Makes the resource that a definition's type stands for."""

from formup._heat.evaluation import World
from formup._heat.files.library import TEMPLATE_SUFFIXES
from formup._heat.registry import Match
from formup._heat.resources import configs, deployments, groups, servers, simple, waiting
from formup._heat.resources.base import Definition, Resource
from formup._heat.resources.nested import NestedStack
from formup._model.diagnostics import suggest
from formup._model.errors import InputError

MAX_RESOURCES = 500_000

_TYPES: dict[str, type[Resource]] = {
    "OS::Heat::CloudConfig": configs.CloudConfig,
    "OS::Heat::DeployedServer": servers.DeployedServer,
    "OS::Heat::MultipartMime": configs.MultipartMime,
    "OS::Heat::None": simple.Nothing,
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
    "OS::Heat::Value": simple.Value,
    "OS::Heat::WaitCondition": waiting.WaitCondition,
    "OS::Heat::WaitConditionHandle": waiting.WaitConditionHandle,
    "OS::Neutron::SecurityGroup": simple.Unenforced,
    "OS::Neutron::SecurityGroupRule": simple.Unenforced,
    "OS::Nova::KeyPair": simple.Unenforced,
    "OS::Nova::Server": servers.Server,
    "AWS::EC2::SecurityGroup": simple.Unenforced,
}


def make(definition: Definition, world: World) -> Resource:
    """Raises InputError."""
    name, place, owner = definition.type, definition.place("type"), definition.owner
    world.resources += 1
    if world.resources > MAX_RESOURCES:
        message = f"the stack has more resources than the limit of {MAX_RESOURCES:,}"
        raise InputError(message, "split it into several stacks")
    if name.endswith(TEMPLATE_SUFFIXES):
        match: Match | None = Match(world.library.locate(name, owner.file, place))
    else:
        match = owner.registry.find(name, definition.name, _TYPES)
    if match is None:
        raise InputError(f"the type {name} is not supported", _remedy(definition), place)
    if not isinstance(match.target, str):
        return NestedStack(definition, world, match, make)
    kind = _TYPES[match.target]
    if issubclass(kind, groups.Group):
        return kind(definition, world, make)
    return kind(definition, world)


def _remedy(definition: Definition) -> str:
    name, entries = definition.type, definition.owner.registry.types
    if name.endswith((".yml", ".json")):
        return f"a template's name must end with {' or '.join(TEMPLATE_SUFFIXES)}"
    if name in entries:
        return f"the registry maps it to {entries[name]}: map that too, or map this to another"
    line = (
        f"to map it away, give an environment with: resource_registry: {{{name}: OS::Heat::None}}"
    )
    namespace, _, word = name.rpartition("::")
    kin = [
        other.rpartition("::")[2]
        for other in (*_TYPES, *entries)
        if other.startswith(f"{namespace}::")
    ]
    close = suggest(word, kin, line)
    return line if close == line else f"{close} Or, {line}"
