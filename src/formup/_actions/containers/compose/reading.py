"""Reads a Compose project, from its files and some variables to its containers."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from formup._actions.containers.compose import first_reading, normal
from formup._actions.containers.compose.env_files import Dialect, Screen
from formup._actions.containers.compose.loader import Files, Loader
from formup._actions.containers.compose.model import Model
from formup._actions.containers.compose.services import Services
from formup._actions.containers.descriptions import ContainerSpec
from formup._model.errors import InputError

# The names under which Compose finds a project's files, in its order of preference.
_USUAL = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = [
    f"{stem}.override.{end}" for stem in ("compose", "docker-compose") for end in ("yml", "yaml")
]


class Reading(Struct, frozen=True):
    """What a project comes to."""

    name: str
    is_named: bool  # its files or its variables give it that name
    containers: list[ContainerSpec]
    networks: dict[str, list[str]]  # the options of each that has to exist


class Project(Struct, frozen=True):
    """A project's Compose files, by their paths from the folder of the first."""

    files: Files
    paths: Sequence[str]
    finds_more: bool = False  # it takes the files that `docker compose` adds by itself

    def read(
        self,
        inputs: Mapping[str, str],
        default_name: str,
        screen: Screen = lambda _, value: value,
        *,
        as_at_first: bool = False,
    ) -> Reading:
        """Return the containers for these variables, or raise InputError.

        `as_at_first` reads the files as formup's first release did.
        """
        dialect = first_reading.FirstDialect(screen) if as_at_first else Dialect(screen)
        model = self.load(dialect, inputs, default_name)
        dialect.refuse_gaps(model.sections)
        services = {
            name: first_reading.normalised(service)
            if as_at_first
            else normal.normalised(model, name)
            for name, service in model.sections["services"].items()
        }
        found = Services(model, services)
        return Reading(model.name, model.is_named, found.containers, found.networks)

    def outline(self, default_name: str) -> list[ContainerSpec]:
        """Return the containers without any inputs, and so perhaps with gaps in their values."""
        model = self.load(Dialect(), {}, default_name)
        services = {}
        for name, service in model.sections["services"].items():
            try:
                services[name] = normal.normalised(model, name)
            except InputError:
                services[name] = service
        return Services(model, services).containers

    def load(self, dialect: Dialect, inputs: Mapping[str, str], default_name: str) -> Model:
        """Return the model, in which a variable that is not set has left a gap."""
        is_exact = not isinstance(dialect, first_reading.FirstDialect)
        loader = Loader(self.files, dialect, is_exact=is_exact)
        variables = loader.variables(inputs, [".env"] if self.files.exists(".env") else [], None)
        dialect.refuse_gaps([variables.get(f"COMPOSE_{name}") for name in ("FILE", "PROJECT_NAME")])
        more = self._more(variables) if self.finds_more and is_exact else []
        return loader.load([*self.paths, *more], variables, default_name)

    def _more(self, variables: Mapping[str, str]) -> list[str]:
        """Return the files that Compose lays over the first, if that is the one it would take."""
        if listed := variables.get("COMPOSE_FILE"):
            separator = variables.get("COMPOSE_PATH_SEPARATOR") or ":"
            first, *rest = map(self.files.relative, listed.split(separator))
            return rest if first == self.paths[0] else []
        if next(filter(self.files.exists, _USUAL), None) != self.paths[0]:
            return []
        return list(filter(self.files.exists, _OVERRIDES))[:1]
