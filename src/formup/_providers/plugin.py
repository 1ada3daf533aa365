"""A provider that another package has added: a module with `nodes`, `apply` and `delete`."""

import importlib
from typing import Any

import msgspec
from msgspec import Struct

from formup._model.errors import FormupError, InputError
from formup._model.names import is_host
from formup._model.providing import Discovery, ProviderContext
from formup._model.work import Job, Node
from formup._source.plugins import PROVIDERS, installed


class Role(Struct, frozen=True):
    """What the module's functions get first. Its fields are public."""

    stack: str
    name: str
    log: Any
    sleep: Any


class _Machine(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    address: str
    data: dict[str, Any] = {}
    launched: float = 0.0


class Plugged:
    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._module = importlib.import_module(installed(PROVIDERS)[name])
        except Exception as error:
            message = f"the provider '{name}' cannot be loaded: {error!r}"
            raise InputError(message, "install its package") from None

    def survey(self, question: Any, errand: ProviderContext) -> Discovery:
        found: dict[str, list[_Machine]] = {}
        for role, value in question["roles"].items():
            listed = self._call("nodes", question["stack"], role, value, errand)
            try:
                found[role] = msgspec.convert(listed, list[_Machine])
            except msgspec.ValidationError as error:
                raise FormupError(f"{self._name} gave bad nodes: {error}", "mend it") from None
            for text in (text for each in found[role] for text in (each.name, each.address)):
                if not is_host(text):
                    raise FormupError(f"{self._name} gave '{text}' for a host", "mend it")
        alive = frozenset(each.name for its in found.values() for each in its)
        return Discovery(alive, found, precious=frozenset({"delete"}), lends=True)

    def act(self, job: Job, errand: ProviderContext) -> tuple[bool, Any]:
        self._call(job.hook, job.args["stack"], job.args["role"], job.args["value"], errand)
        return True, {}

    def claim(self, question: Any, errand: ProviderContext) -> None:
        """There is nothing to mark, since its machines carry their own claims."""

    def tidy(self, question: Any, errand: ProviderContext) -> None:
        pass

    def console(self, node: Node, errand: ProviderContext) -> str:
        return ""

    def _call(
        self, function: str, stack: str, role: str, value: Any, errand: ProviderContext
    ) -> Any:
        try:
            return getattr(self._module, function)(
                Role(stack, role, errand.log, errand.pause), value
            )
        except Exception as error:
            raise FormupError(f"{function} of {self._name} failed: {error!r}") from None
