"""Reads the tasks of a cluster file or a service, and hands each group's settings on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from formup._actions import registry
from formup._actions.base import ActionContext, FaultyAction, NoAction, TaskAction
from formup._clusterfile import schema, variables
from formup._clusterfile.derived import Item, Loop
from formup._clusterfile.locations import Location, read_location
from formup._clusterfile.task_expressions import TaskExpressions, is_templated
from formup._expressions import verbatim
from formup._expressions.expression import Expression
from formup._expressions.references import VariableUse
from formup._expressions.verbatim import Verbatim
from formup._inventory.nodes import PrimaryRule
from formup._model.diagnostics import Diagnostics, Place
from formup._model.moves import Labels
from formup._model.work import Check
from formup._source.collecting import collecting
from formup._source.former_names import former_task_names
from formup._source.plugins import HOOKS, name_clashes
from formup._source.shapes import Fields
from formup._source.tree import Scalar

# The keys that become the fields of `TaskSpec` with the same names.
_AS_GIVEN = ("target", "on_empty", "always", "protect", "retries", "delay")
# What a group's members have unless they say otherwise.
_INHERITED = (*_AS_GIVEN, "role", "only", "once", "idempotent", "timeout", "sudo", "at")
# What all items of a loop have together. The rest each has for itself.
_OF_A_LOOP = ("primary", "rollout", "step")
_EXPRESSION = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}")


class Mention(Struct, frozen=True):
    """A task's name, and the group or service in which it was written."""

    name: Scalar
    within: str


class TaskSpec(Struct, kw_only=True, eq=False):
    """A task as the file declares it, with its expressions compiled and its groups' defaults.

    A group is one too. It has units only for a check or a teardown, behind its members.
    """

    name: str
    label: str  # the name under which nodes keep its things
    was: list[Scalar]
    formers: list[str]  # its earlier names in full, also by its group's or service's `was`
    protect: bool = False
    place: Place
    within: str  # the group or service, whose other tasks it may name briefly
    service: str | None
    is_group: bool
    flawed: bool  # a mistake in it has been reported, so it may lack something
    roles: list[Scalar] | None
    target: Scalar | None = None
    on_empty: Literal["fail", "skip"] = "fail"
    when: list[Expression]  # its groups' and its own
    only: Literal["primary", "others"] | None
    once: bool
    step: int
    needs: list[Mention]
    watch: list[Mention]
    action: TaskAction
    inputs: dict[str, Expression]
    env: dict[str, Expression]
    outputs: dict[str, bool]  # whether each is secret
    unless: str
    check: Check | None
    teardown: str | None
    at: Location | None  # None for the unit's own node
    teardown_at: Location | None
    timeout: float | None
    retries: int = 0
    delay: float = 0.0
    user: str | None  # empty for no sudo, and None for the node's own setting
    always: bool = False
    around: bool
    idempotent: bool
    verbatim: list[Verbatim]  # those of its scripts that have braces in them
    # Each with the task or group that it was written on.
    primary: "tuple[TaskSpec, PrimaryRule] | None" = None
    rollout: "tuple[TaskSpec, Fields] | None" = None
    per: Expression | None = None
    members: list["TaskSpec"] = []
    loop: Loop | None = None  # with a `for_each` it is a group, whose members are the items
    item: Item | None = None  # the innermost one that it is, or is inside of

    def expressions(self) -> list[Expression]:
        """Return the expressions that its work is made from."""
        return [*self.inputs.values(), *self.env.values(), *self.action.expressions]

    def references(self) -> Iterator[VariableUse]:
        """Yield what its conditions and its work read."""
        for expression in (*self.when, *self.expressions()):
            yield from expression.references

    def with_members(self) -> Iterator["TaskSpec"]:
        """Yield this task and all below it, each group before its members."""
        yield self
        for member in self.members:
            yield from member.with_members()

    def runnable(self) -> Iterator["TaskSpec"]:
        """Yield those of this task and its members that have units, in their order."""
        for member in self.members:
            yield from member.runnable()
        if not self.is_group or self.check or self.teardown:
            yield self


class TaskReader:
    """Reads the `tasks` of the cluster file or of one service, and reports their mistakes."""

    def __init__(
        self,
        service: str | None,
        expressions: TaskExpressions,
        diagnostics: Diagnostics,
        labels: Labels | None = None,
        formers: Sequence[str] = (),
        within: str = "",
    ) -> None:
        """Prepare for the tasks of a `service`, whose earlier names are `formers`, or of none.

        Their names start with `within`, or else with the service's.
        """
        self._within = within or service or ""
        self._labels = labels or Labels()
        self._formers = formers
        self._service = service
        self._expressions = expressions
        self._diagnostics = diagnostics
        self._step = 0
        self._verbatim: list[Verbatim] = []  # of the task that is being read

    def read(
        self,
        entries: list[tuple[Scalar, Fields | None]],
        group: TaskSpec | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> list[TaskSpec]:
        """Return the tasks of a map. Those of a `group` inherit its settings, the `defaults`."""
        tasks, home = [], None
        for key, fields in entries:
            # Steps start anew in each file.
            source = (
                key.place.source if key.place.source in self._expressions.folder.homes else None
            )
            if group is None and source is not home:
                self._step, home = 0, source
            if fields is None:
                fields = Fields.of(key.place)
                fields.flawed = True
            self._step = fields.get("step", self._step)
            settings = {**(defaults or {}), **{k: fields[k] for k in _INHERITED if k in fields}}
            read = self._loop if "for_each" in fields else self._with_members
            tasks.append(read(key, fields, settings, group))
        return tasks

    def _with_members(
        self,
        key: Scalar,
        fields: Fields,
        settings: dict[str, Any],
        group: TaskSpec | None,
        head: TaskSpec | None = None,
    ) -> TaskSpec:
        """Return a task or a group. An item has the primary and the rollout of its `head`."""
        if "at" in fields:  # Members inherit its value, which may come from this `each`.
            settings = settings | {"at": self._expressions.location(fields["at"])}
            if getattr(settings["at"], "text", "") == "localhost" and "sudo" not in fields:
                settings.pop("sudo", None)  # A group's is meant for nodes.
        task = self._task(key, fields, settings, group)
        self._set_primary_and_rollout(task, fields, head or group)
        if "tasks" in fields:
            task.members = self.read(fields["tasks"], task, settings)
            task.step = max(each.step for each in task.with_members())
            if not task.members and not fields.flawed:
                message = f"group '{task.name}' is empty"
                self._diagnostics.error(message, task.place, "give it tasks")
        return task

    def _loop(
        self, key: Scalar, fields: Fields, settings: dict[str, Any], group: TaskSpec | None
    ) -> TaskSpec:
        """Return a task with a `for_each`, as a group of its items."""
        shared = fields.only(*_OF_A_LOOP, "around")
        for word in ("was", "needs"):
            shared[word] = [name for name in fields.get(word, ()) if not is_templated(name)]
        shared["tasks"] = []
        head = self._task(key, shared, settings, group)
        self._set_primary_and_rollout(head, shared, group)
        head.loop, head.flawed, outer = Loop([]), True, self._expressions
        with collecting(self._diagnostics):
            roles = None if _has_own_roles(fields) else head.roles
            head.loop = outer.loop(fields["for_each"], head.name, head.within, roles)
            head.flawed = fields.flawed
        for item in head.loop.items:
            self._expressions, self._step = outer.of_item(item), head.step
            own = fields.only(*(word for word in fields if word not in _OF_A_LOOP))
            own["was"] = [
                old if is_templated(old) else Scalar(f"{old.text}/{item.key}", old.place)
                for old in fields.get("was", ())
            ]
            named = Scalar(f"{key.text}/{item.key}", key.place)
            head.members.append(self._with_members(named, own, settings, group, head))
        self._expressions = outer
        head.step = max(each.step for each in head.with_members())
        return head

    def _task(
        self, key: Scalar, fields: Fields, settings: dict[str, Any], group: TaskSpec | None
    ) -> TaskSpec:
        within = group.name if group else self._within
        inputs = (group.inputs if group else {}) | self._values(fields, "inputs")
        env = (group.env if group else {}) | self._values(fields, "env")
        self._check_search_paths(fields)
        self._check_plugin_names(fields)
        self._verbatim = []
        if isinstance(fields.get("primary"), Fields):
            self._verbatim += verbatim.of_tree(verbatim.PROBE, fields["primary"].get("probe"))
        for name in sorted(inputs.keys() & env.keys()):
            message = f"'{name}' is both an input and an environment variable"
            self._diagnostics.error(message, env[name].place, "keep one: inputs are variables too")
        name = f"{within}.{key.text}" if within else key.text
        names = self._expressions.names
        was = names(fields.get("was", ()))
        outer_formers = group.formers if group else self._formers
        formers = former_task_names(key.text, was, within, outer_formers)
        label = self._labels.of(name, formers)
        action, watched = self._action(label, key, fields, inputs)
        needs = [Mention(other, within) for other in names(fields.get("needs", ()))]
        watch = [Mention(other, within) for other in (*names(fields.get("watch", ())), *watched)]
        once: bool = settings.get("once", False)
        if once and (settings.get("only") == "others" or settings.get("always")):
            message = "'once' goes neither with 'only: others' nor with 'always'"
            self._diagnostics.error(message, key.place, "remove one of them")
        at, teardown_at = self._locations(key, fields, settings, action)
        when = [self._expressions.condition(fields["when"])] if "when" in fields else []
        return TaskSpec(
            name=name,
            label=label,
            was=was,
            formers=formers,
            place=key.place,
            within=within,
            service=self._service,
            is_group="tasks" in fields,
            flawed=fields.flawed and "tasks" not in fields,
            roles=settings.get("role"),
            when=(group.when if group else []) + when,
            only="primary" if once and not action.is_joint else settings.get("only"),
            once=once,
            step=self._step,
            needs=(group.needs if group else []) + needs,
            watch=(group.watch if group else []) + watch,
            action=action,
            inputs=inputs,
            env=env,
            outputs=self._outputs(fields, action),
            unless=self._unless(fields),
            check=self._check(fields),
            teardown=self._script_of(fields, "teardown"),
            at=at,
            teardown_at=teardown_at,
            timeout=settings.get("timeout", action.default_timeout),
            user=settings.get("sudo"),
            around=self._is_around(fields, group, once),
            idempotent=settings.get("idempotent", action.idempotent),
            verbatim=self._verbatim,
            item=self._expressions.item,
            **{key: settings[key] for key in _AS_GIVEN if key in settings},
        )

    def _locations(
        self, key: Scalar, fields: Fields, settings: Mapping[str, Any], action: TaskAction
    ) -> tuple[Location | None, Location | None]:
        """Return where a task's work and its teardown run. None stands for the unit's node."""
        teardown = fields.get("teardown")
        given = (
            self._expressions.location(teardown.get("at")) if isinstance(teardown, Fields) else None
        )
        at = read_location(settings.get("at"), self._diagnostics)
        undone_at = read_location(given, self._diagnostics) or at
        at, undone_at = (each if each and each.kind != "node" else None for each in (at, undone_at))
        if settings.get("once") and not undone_at:
            undone_at = Location("primary", "", key.place)
        if at and (action.removal() or not action.works_elsewhere):
            message = f"this '{action.hook}' task works only on its own node, and not 'at' another"
            remedy = "select that machine with 'role' or 'target' instead"
            if action.is_joint:
                message = "this task is one run for all of its nodes, so it has no 'at'"
                remedy = "remove that, and use 'delegate_to' in the playbook"
            if "at" not in fields:
                remedy = "give it 'at: node', so that its group's 'at' does not count"
            self._diagnostics.error(message, at.place if "at" in fields else key.place, remedy)
        elif action.removal() and undone_at:
            message = f"a '{action.hook}' task is torn down on its own node"
            remedy = "write 'only: primary' for 'once', and give 'at: primary' a task of its own"
            self._diagnostics.error(message, key.place, remedy)
        return at, undone_at

    def _check_search_paths(self, fields: Fields) -> None:
        """Report `$PATH` in `env` early. Whole values are checked once known, perhaps in a run."""
        for name, tree in fields.get("env", ()):
            if isinstance(tree, Scalar):
                text = _EXPRESSION.sub(" ", tree.text)
                self._diagnostics.add_slips(*variables.unexpanded(name.text, text, tree.place))

    def _is_around(self, fields: Fields, group: TaskSpec | None, once: bool) -> bool:
        is_around: bool = fields.get("around", False)
        if is_around and group is None:
            message = "'around' is for a member of a group"
            remedy = "put this task into a group, with those that it is to run around"
            self._diagnostics.error(message, fields.place("around"), remedy)
        elif is_around and once:
            message = "what runs 'once' cannot run 'around' every change"
            self._diagnostics.error(message, fields.place("around"), "remove one of them")
        return is_around

    def _set_primary_and_rollout(
        self, task: TaskSpec, fields: Fields, group: TaskSpec | None
    ) -> None:
        if group:
            task.primary, task.rollout = group.primary, group.rollout
        if "primary" in fields:
            task.primary = (task, fields["primary"])
        if task.rollout and "rollout" in fields:
            self._diagnostics.error(
                f"a rollout inside that of '{task.rollout[0].name}' could deadlock with it",
                fields.place("rollout"),
                "keep one rollout, or move this task out of the group",
            )
        elif task.rollout and task.step != task.rollout[0].step:
            message = "a node cannot wait for a step while it holds a place in a rollout"
            self._diagnostics.error(message, fields.place("step"), "put 'step' on the group")
        elif "rollout" in fields:
            task.rollout = (task, fields["rollout"])
            if "per" in fields["rollout"]:
                task.per = self._expressions.whole(fields["rollout"]["per"])

    def _values(self, fields: Fields, key: str) -> dict[str, Expression]:
        return {name.text: self._expressions.value(tree) for name, tree in fields.get(key, ())}

    def _action(
        self, label: str, key: Scalar, fields: Fields, inputs: dict[str, Expression]
    ) -> tuple[TaskAction, list[Scalar]]:
        """Return a task's action, and the names of the tasks that the action has it watch."""
        plugins = [word for word in fields if word not in schema.TASK.keys]
        given = [word for word in (*registry.BUILT_IN, *plugins, "tasks") if word in fields]
        if not given and not fields.flawed and "teardown" in fields:
            return NoAction(), []
        if len(given) > 1:
            message = f"task '{key.text}' has both '{given[0]}' and '{given[1]}'"
            self._diagnostics.error(message, fields.place(given[1]), "make two tasks of it")
        elif not given and not fields.flawed:
            remedy = f"give it one of: {', '.join(registry.BUILT_IN)}, tasks"
            self._diagnostics.error(f"task '{key.text}' has no action", key.place, remedy)
        if "tasks" in fields:
            return NoAction(), []
        if not given:
            return FaultyAction(), []
        context = ActionContext(
            name=given[0],
            place=fields.place(given[0]),
            label=label,
            inputs=inputs,
            inventory=self._expressions.inventory,
            expressions=self._expressions,
            diagnostics=self._diagnostics,
            verbatim=self._verbatim,
        )
        return registry.read_action(fields[given[0]], context), context.watch

    def _check_plugin_names(self, fields: Fields) -> None:
        """Refuse a key that a plug-in has taken too, since either could be meant."""
        for word in fields.tree.pairs:
            is_built_in = word in schema.TASK.keys
            clashes = name_clashes(HOOKS, word, fields.place(word), is_built_in=is_built_in)
            self._diagnostics.add_slips(*clashes)

    def _script_of(self, fields: Fields, key: str) -> str | None:
        """Return the script of a key that is either one, or a map with one under `run`."""
        given: Scalar | Fields | None = fields.get(key)
        if isinstance(given, Fields):
            if "run" not in given and not given.flawed:
                self._diagnostics.error(f"'{key}' has no script", fields.place(key), "add 'run'")
            return self._script_of(given, "run")
        if given is None:
            return None
        self._verbatim += verbatim.of_tree(verbatim.SCRIPT, given)
        return given.text

    def _unless(self, fields: Fields) -> str:
        if "unless" in fields and "tasks" in fields:
            message, remedy = "a group has no action to skip", "give each member its own 'unless'"
            self._diagnostics.error(message, fields.place("unless"), remedy)
        return self._script_of(fields, "unless") or ""

    def _check(self, fields: Fields) -> Check | None:
        script = self._script_of(fields, "check")
        given = fields.get("check")
        limits = {k: v for k, v in given.items() if k != "run"} if isinstance(given, Fields) else {}
        return Check(script, **limits) if script else None

    def _outputs(self, fields: Fields, action: TaskAction) -> dict[str, bool]:
        entries: list[Any] = fields.get("outputs", [])
        if entries and not action.gives_outputs:
            remedy = "report them from a 'run' or 'script' task"
            self._diagnostics.error(
                "this task has no script to give outputs", fields.place("outputs"), remedy
            )
        pairs = [(entry, None) if isinstance(entry, Scalar) else entry for entry in entries]
        return {name.text: bool(options and options.get("secret")) for name, options in pairs}


def _has_own_roles(group: Fields) -> bool:
    """Return whether a member of a group, however deep, names other roles than the group's."""
    members = (fields for _, fields in group.get("tasks", ()) if fields)
    return any("role" in fields or _has_own_roles(fields) for fields in members)
