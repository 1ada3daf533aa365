"""What Heat's API tells of a stack. It is stored: add fields with defaults, and rename none."""

from typing import Any

from msgspec import Struct


class ListedConfig(Struct, frozen=True):
    """A software config without its content, as the API lists it."""

    name: str
    group: str
    reference: str = ""  # what `get_resource` gives for it


class ListedResource(Struct, frozen=True, omit_defaults=True):
    """A resource of a template, as the API lists it."""

    type: str
    id: str
    needs: tuple[str, ...]  # by name, beside it
    digest: str = ""  # of its properties, or empty if they are not known
    is_immutable: bool = False  # a change of its properties replaces it
    node: str = ""  # of a server or a deployment
    config: ListedConfig | None = None  # that it is, or that a deployment derives
    inputs: str | None = None  # only a deployment has them: its key in `Outline.inputs`


class Outline(Struct, frozen=True):
    """A stack's description, parameters, outputs and resources. Only `inputs` has secrets."""

    description: str = ""
    parameters: dict[str, dict[str, Any]] = {}  # each one's declaration, or else its value
    outputs: dict[str, str] = {}  # their descriptions
    resources: dict[str, ListedResource] = {}  # by path
    tasks: tuple[str, ...] = ()
    inputs: dict[str, Any] = {}  # by digest, since the deployments of a group have the same


class ResourceDetails(Struct, frozen=True):
    """The values of one resource, with their secrets. What is not known yet is None."""

    attributes: dict[str, Any] = {}
    metadata: Any = None
    config: dict[str, Any] | None = None  # that it is, or that a deployment derives
