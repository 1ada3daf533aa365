"""What Heat's API tells of a stack. It is stored: add fields with defaults, and rename none."""

from typing import Any

from msgspec import Struct


class ListedResource(Struct, frozen=True):
    """A resource of a template, as the API lists it."""

    type: str
    id: str
    needs: tuple[str, ...]  # by name, beside it


class Outline(Struct, frozen=True):
    """A stack's description, parameters, outputs and resources. It is free of secrets."""

    description: str = ""
    parameters: dict[str, dict[str, Any]] = {}  # each one's declaration, or else its value
    outputs: dict[str, str] = {}  # their descriptions
    resources: dict[str, ListedResource] = {}  # by path
    tasks: tuple[str, ...] = ()
