"""Chooses the image of each stand-in: by `--image`, else by its roles, else by the top key."""

from pathlib import Path

from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command
from formup._model.errors import InputError
from formup._model.names import fold
from formup._rehearsal.client import StandIns
from formup._rehearsal.images import Image
from formup._source.tree import Scalar
from formup._stack.project import Project
from formup._stack.request import RunRequest


class ImageChoice:
    """The images that a command names. They are today's, also for an earlier definition."""

    def __init__(self, project: Project, request: RunRequest) -> None:
        today, given = project.today, request.options["image"]
        if given == "":
            raise InputError("--image is empty", "name an image, or leave it out")
        self._given = Image(given, today.workspace.options.cwd) if given else None
        # A destroy and a rollback do without today's files, and take the stand-ins as they are.
        self._is_read = not (request.is_destroy or today.has_mistakes())
        named = today.inventory({}).images if self._is_read else {}
        self._named = {role: _from_file(scalar) for role, scalar in named.items()}

    def supply(self, stand_ins: StandIns, blueprint: Blueprint) -> None:
        """Hand the supervisor the image of each node. Raises InputError.

        Kept stand-ins remember an `--image` that is left out, and cannot change theirs.
        """
        known, made, remembered = stand_ins.images()
        if not self._given and remembered:
            self._given = Image(remembered, Path("/"))
        images = self._by_node(blueprint)
        distinct = {image: image.key for image in set(images.values())}
        keys = dict.fromkeys(blueprint.nodes, "") | {n: distinct[i] for n, i in images.items()}
        if not (self._is_read or self._given):
            keys |= made
        if changed := [node for node, key in keys.items() if made.get(node, key) != key]:
            earlier = made[changed[0]] or "this machine"
            message = f"the kept stand-ins of {fold(changed)} are made from {earlier}"
            raise InputError(message, commands=[Command("to end them first", verb="destroy")])
        for image in {key: i for i, key in distinct.items() if key not in known}.values():
            stand_ins.add_image(image)
        stand_ins.choose_images(keys, self._given.key if self._given and images else remembered)

    def _by_node(self, blueprint: Blueprint) -> dict[str, Image]:
        """Return the image of each node that has one."""
        usual = self._given or self._named.get(None)
        images = dict.fromkeys(blueprint.nodes, usual) if usual else {}
        for role, nodes in blueprint.roles.items():
            if role in self._named and not self._given:
                images |= dict.fromkeys(nodes, self._named[role])
        return images


def _from_file(named: Scalar) -> Image:
    """Return an image whose path is relative to the file that names it, as every other is."""
    return Image(named.text, Path(named.place.source.name).absolute().parent, named.place)
