"""Reads the tasks of a cluster file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from formup._clusterfile import actions, schema
from formup._clusterfile.actions import ScriptAction, TaskAction
from formup._clusterfile.expressions import Expression, Expressions
from formup._clusterfile.files import FilesAction
from formup._clusterfile.references import Reference
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import as_boolean
from formup._model.work import Check
from formup._source.shapes import Fields
from formup._source.text import read_source
from formup._source.tree import Pairs, Scalar


class Task(Struct, kw_only=True):
    name: str
    place: Place
    flawed: bool  # a mistake in it has been reported, so it may lack something
    roles: list[Scalar] | None
    target: Scalar | None
    on_empty: Literal["fail", "skip"]
    when: Expression | None
    step: int
    needs: list[Scalar]
    watch: list[Scalar]
    action: TaskAction
    inputs: dict[str, Expression]
    env: dict[str, Expression]
    outputs: dict[str, bool]  # whether each is secret
    check: Check | None
    teardown: str | None
    timeout: float | None
    retries: int
    delay: float
    user: str | None
    always: bool
    idempotent: bool

    def references(self) -> Iterator[Reference]:
        expressions = (*self.inputs.values(), *self.env.values(), *self.action.expressions)
        for expression in (*filter(None, [self.when]), *expressions):
            yield from expression.references


class TaskReader:
    def __init__(self, base: Path, expressions: Expressions, diagnostics: Diagnostics) -> None:
        self._base = base
        self._expressions = expressions
        self._diagnostics = diagnostics

    def read(self, entries: list[tuple[Scalar, Fields | None]]) -> dict[str, Task]:
        tasks: dict[str, Task] = {}
        step = 0
        for key, fields in entries:
            if fields is None:
                fields = Fields(Pairs({}, key.place))
                fields.flawed = True
            step = fields.get("step", step)
            tasks[key.text] = self._task(key, fields, step)
        return tasks

    def _task(self, key: Scalar, fields: Fields, step: int) -> Task:
        inputs, env = self._values(fields, "inputs"), self._values(fields, "env")
        for name in inputs.keys() & env.keys():
            message = f"'{name}' is both an input and an environment variable"
            self._diagnostics.error(message, env[name].place, "keep one: inputs are variables too")
        action = self._action(key, fields)
        return Task(
            name=key.text,
            place=key.place,
            flawed=fields.flawed,
            roles=fields.get("role"),
            target=fields.get("target"),
            on_empty=fields.get("on_empty", "fail"),
            when=self._expressions.condition(fields["when"]) if "when" in fields else None,
            step=step,
            needs=fields.get("needs", []),
            watch=fields.get("watch", []),
            action=action,
            inputs=inputs,
            env=env,
            outputs=self._outputs(fields, action),
            check=self._check(fields),
            teardown=self._script_of(fields, "teardown"),
            timeout=fields.get("timeout", actions.REBOOT_TIMEOUT if "reboot" in fields else None),
            retries=fields.get("retries", 0),
            delay=fields.get("delay", 0.0),
            user=_user(fields.text("sudo")),
            always=fields.get("always", False),
            idempotent=fields.get("idempotent", action.hook == "files"),
        )

    def _values(self, fields: Fields, key: str) -> dict[str, Expression]:
        return {name.text: self._expressions.value(tree) for name, tree in fields.get(key, ())}

    def _action(self, key: Scalar, fields: Fields) -> TaskAction:
        given = [name for name in schema.ACTIONS if name in fields]
        if len(given) > 1:
            message = f"task '{key.text}' has both '{given[0]}' and '{given[1]}'"
            self._diagnostics.error(message, fields.place(given[1]), "make two tasks of it")
        elif not given and not fields.flawed:
            remedy = f"give it one of: {', '.join(schema.ACTIONS)}"
            self._diagnostics.error(f"task '{key.text}' has no action", key.place, remedy)
        if "files" in fields:
            return FilesAction(fields["files"], self._base, self._expressions, self._diagnostics)
        if "reboot" in fields:
            return self._reboot(fields["reboot"])
        if "script" in fields:
            return ScriptAction("script", self._script_file(fields["script"]))
        return ScriptAction("script", self._script_of(fields, "run") or "")

    def _reboot(self, given: Scalar) -> TaskAction:
        flag = as_boolean(given.text)
        if flag is False:
            remedy = "remove the task, or skip it with 'when'"
            self._diagnostics.error("'reboot' cannot be false", given.place, remedy)
        return actions.REBOOT if flag else ScriptAction("reboot", given.text)

    def _script_file(self, given: Scalar) -> str:
        try:
            source = read_source(self._base / Path(given.text).expanduser(), given.place)
        except InputError as error:
            self._diagnostics.add(*error.diagnostics)
            return ""
        actions.warn_if_templated(source.text, lambda line: Place(source, line), self._diagnostics)
        return source.text

    def _script_of(self, fields: Fields, key: str) -> str | None:
        """The script of a key that is either one, or a map with one under `run`."""
        given: Scalar | Fields | None = fields.get(key)
        if isinstance(given, Fields):
            if "run" not in given and not given.flawed:
                self._diagnostics.error(f"'{key}' has no script", fields.place(key), "add 'run'")
            return self._script_of(given, "run")
        if given is None:
            return None
        actions.warn_if_templated(given.text, given.line, self._diagnostics)
        return given.text

    def _check(self, fields: Fields) -> Check | None:
        script = self._script_of(fields, "check")
        given = fields.get("check")
        limits = {k: v for k, v in given.items() if k != "run"} if isinstance(given, Fields) else {}
        return Check(script, **limits) if script else None

    def _outputs(self, fields: Fields, action: TaskAction) -> dict[str, bool]:
        entries: list[Any] = fields.get("outputs", [])
        if entries and action.hook == "files" and "check" not in fields:
            remedy = "report them from a 'run' or 'script' task"
            self._diagnostics.error("'files' gives no outputs", fields.place("outputs"), remedy)
        pairs = [(entry, None) if isinstance(entry, Scalar) else entry for entry in entries]
        return {name.text: bool(options and options.get("secret")) for name, options in pairs}


def _user(sudo: str | None) -> str | None:
    flag = as_boolean(sudo or "false")
    return sudo if flag is None else "root" if flag else None
