"""The `puppet` action."""

from pathlib import Path
from typing import Any

from formup._actions import one_of, spelled_out
from formup._actions.base import (
    ActionContext,
    ToolAction,
    WorkBuilder,
    plain_inputs,
    tag_options,
    texts,
)
from formup._actions.hiera import directory_of, literal
from formup._model.errors import InputError
from formup._model.values import Value
from formup._model.work import FileBundle
from formup._source.bundles import pack_directory, pack_path
from formup._source.shapes import Fields
from formup._source.tree import Scalar


def read(given: Scalar | Fields, reading: ActionContext) -> "PuppetAction":
    return PuppetAction(spelled_out(given, "manifest", reading), reading)


class PuppetAction(ToolAction):
    hook = "puppet"

    def __init__(self, fields: Fields, reading: ActionContext) -> None:
        expressions, folder = reading.expressions, reading.expressions.folder
        self.has_dry_run = fields.get("drift", True)
        self._place = reading.place
        self._as_hiera = fields.get("inputs_as") == "hiera"
        self._parcels: dict[str, FileBundle] = {}
        self._code = Value.public(fields.text("code"))
        self._settings: dict[str, Any] = {"options": tag_options(fields, "--skip_tags")}
        near = list(expressions.bases)
        if one_of(fields, ("manifest", "code"), reading) == "manifest":
            given = fields["manifest"]
            if "\n" in given.text or "{" in given.text:
                remedy = "for Puppet code, write 'puppet: {code: ...}'"
                raise InputError("this names no manifest", remedy, given.place)
            path = expressions.locate(given)
            self._parcels["manifest"], self._settings["manifest"] = pack_path(
                path, given.place, folder
            )
            near[:0] = [path.parent, *[path.parent.parent] * (path.parent.name == "manifests")]
        listed = [(expressions.locate(given), given) for given in fields.get("modules", ())]
        usual = [base / "modules" for base in near if Path(base, "modules").is_dir()]
        if "modules" not in fields and usual:
            listed = [(usual[0], Scalar("modules", reading.place))]
        modules = {f"modules in {g.text}": pack_directory(p, g.place, folder) for p, g in listed}
        self._parcels |= modules
        self._modules = [parcel.digest for parcel in modules.values()]
        stock = ["$basemodulepath"] if modules else []
        self._settings["modulepath"] = texts(fields.get("modulepath", ())) or stock
        self._summary = Value.public(self._settings | {"inputs_as_hiera": self._as_hiera})

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        for name, parcel in self._parcels.items():
            builder.add_parcel(name, parcel)
        builder.add_part("puppet", self._summary)
        sources = [task for task in builder.watched() if task.action.hook == "hiera"]
        for task in sources:
            users = (builder.user_of(task), builder.user_of())
            if users[0] != users[1] and users not in ((None, "root"), ("root", None)):
                message = (
                    f"Puppet could not find the data of '{task.name}', which is another user's"
                )
                builder.refuse(message, self._place, "give both tasks the same 'sudo'")
        hiera = [directory_of(task.label) for task in reversed(sources)]
        if hiera:
            builder.add_part("hiera", Value.public(hiera))
        inputs = plain_inputs(builder)
        arguments = self._settings | {"modules": self._modules, "hiera": hiera}
        arguments |= {"facts": {}, "data": literal(inputs)} if self._as_hiera else {"facts": inputs}
        if "manifest" in self._parcels:
            return arguments | {"parcel": self._parcels["manifest"].digest}
        builder.add_part("code", self._code)
        return arguments | {"text": self._code.data}
