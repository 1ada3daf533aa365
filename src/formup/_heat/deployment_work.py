"""Works out what a deployment's unit is to do, by Heat's rules for updates."""

import json
from typing import Any

from msgspec import structs

from formup._heat import hook_calls
from formup._heat.bindings import Host
from formup._heat.evaluation import Evaluation, ResolvedConfig
from formup._heat.language.unknown import first_unknown, known, shallow_known
from formup._heat.recursion import refuse_if_too_deep
from formup._heat.resources.deployments import REPLY, SoftwareDeployment
from formup._model.errors import InputError
from formup._model.records import Spec
from formup._model.signals import handles_url
from formup._model.values import NotYetKnown, Value, with_replaced
from formup._model.work import Fingerprint, Job, Teardown, Work

_CONFIG_SETTINGS = ("path", "group", "options", "inputs", "outputs")


class DeploymentWorkBuilder:
    """Makes the work of one deployment from its properties, its config and its stored unit.

    The fingerprints change whenever Heat would have updated the deployment. The action is UPDATE if
    the unit has succeeded before and is not replaced, and otherwise CREATE.
    """

    def __init__(
        self, deployment: SoftwareDeployment, host: Host, pause: float, evaluation: Evaluation
    ) -> None:
        self._deployment = deployment
        self._host = host
        self._pause = pause
        self._evaluation = evaluation
        self._context = deployment.context
        self._label = self._context.labels.of(deployment.path)
        self._properties = deployment.properties(evaluation)
        self._record = self._context.snapshot.units.get((deployment.path, host.node.name))
        self._fingerprints: dict[str, Fingerprint | NotYetKnown] = {}
        self._secrets: set[str] = set()

    def work(self) -> Work:
        """Return the work, with `unknown` set if it waits for an output. Raises InputError."""
        for name in self._properties.keys() - {"config", "server", "input_values"}:
            self._add(name, self._properties[name])
        if metadata := self._deployment.section(self._evaluation, "metadata"):
            self._add("metadata", metadata)
        try:
            config = self._deployment.config(self._evaluation)
            self._add_config(config)
            inputs = self._inputs(config)
            known(list(self._fingerprints.values()))
        except NotYetKnown as unknown:
            # What cannot be told yet must not pass for having been removed.
            before = dict.fromkeys(self._record.spec.parts if self._record else (), unknown)
            job = Job("heat", {}, user=self._host.user)
            return Work(job=job, fingerprints=before | self._fingerprints, unknown=unknown)
        subject, place = f"a value of {self._label}", self._deployment.definition.place("")
        refuse_if_too_deep([config.config, config.options, inputs], subject, place)
        return self._known_work(config, inputs)

    def _known_work(self, config: ResolvedConfig, inputs: list[dict[str, Any]]) -> Work:
        record = self._record
        replaced = self._is_replaced(inputs)
        action = "UPDATE" if record and not replaced else "CREATE"
        steps = self._steps(config, inputs, action)
        is_due = bool(steps)
        if steps and action == "UPDATE":
            steps[0]["earlier"] = self._earlier_outputs(config)
        # One that is only for CREATE can still be forced.
        steps = steps or self._steps(config, inputs, "CREATE")
        deletion = self._steps(config, inputs, "DELETE")
        leftovers = hook_calls.leftovers(config.group, self._label)
        last = [{"calls": leftovers}] if leftovers else deletion
        # What a config of another group has left would have no teardown any more.
        before = record.spec.teardown.job.args["steps"] if record and record.spec.teardown else []
        cleaning = [step for step in before if "action" not in step and step not in last]
        is_retained = self._deployment.is_retained(self._evaluation)

        def teardown(steps: list[dict[str, Any]]) -> Teardown | None:
            return Teardown(self._job(steps, (), 0)) if steps and not is_retained else None

        return Work(
            job=self._job(cleaning + steps, (REPLY,), self._pause),
            fingerprints=self._fingerprints,
            teardown=teardown(last),
            when_replaced=None if leftovers else teardown(deletion),
            secrets=frozenset(self._secrets),
            anew=replaced,
            passive=not is_due,
        )

    def _job(self, steps: list[dict[str, Any]], outputs: tuple[str, ...], pause: float) -> Job:
        silent = self._deployment.is_silent(self._evaluation)
        node = self._host.node
        env = {"FORMUP_NODE": node.name, "FORMUP_ADDRESS": node.address}
        args = {"steps": steps, "silent": silent, "pause": pause}
        signal = self._deployment.signal_placeholder
        return Job("heat", args, env, outputs, user=self._host.user, signal=signal)

    def _add(self, name: str, data: Any) -> None:
        """Add the fingerprint of a value, unless that is None."""
        if unknown := first_unknown(data):
            self._fingerprints[name] = unknown
        elif data is not None:
            value = self._context.secrets.value(data)
            self._secrets |= value.secrets
            self._fingerprints[name] = self._fingerprint(name, value)

    def _fingerprint(self, name: str, value: Value) -> Fingerprint:
        """Return a value's fingerprint, which stays the same if only the server's URL changes."""
        context, spec = self._context, self._record.spec if self._record else Spec({})
        server, data = context.snapshot.server_url, value.data
        if server and context.handles:
            data = with_replaced(data, handles_url(server), handles_url("(server)"))
        part = context.fingerprint(structs.replace(value, data=data))
        # The server's address counts until the stack has a handle.
        if data == value.data or not spec.has(name, context.fingerprint(value)):
            return part
        self._secrets.update(() if value.secrets else spec.secrets)
        return Fingerprint(spec.parts[name], part.shown, spec.may_be_keyed(name))

    def _add_config(self, config: ResolvedConfig) -> None:
        """Add the fingerprints that change whenever Heat would have replaced the config."""
        settings = {key: getattr(config, key) for key in _CONFIG_SETTINGS}
        for name, data in (("config", config.config), ("settings of the config", settings)):
            text = data if isinstance(data, str) else json.dumps(data, indent=1, sort_keys=True)
            self._add(name, text)

    def _inputs(self, config: ResolvedConfig) -> list[dict[str, Any]]:
        """Return the declared and the given inputs with values, and add their fingerprints."""
        values = shallow_known(self._properties["input_values"]) or {}
        declared = {given["name"] for given in config.inputs}
        inputs = [i | {"value": values.get(i["name"], i["default"])} for i in config.inputs]
        inputs += [_input(name, value) for name, value in values.items() if name not in declared]
        for given in inputs:
            self._add(f"input {given['name']}", _ordered(given["value"]))
        return inputs

    def _is_replaced(self, inputs: list[dict[str, Any]]) -> bool:
        """Return whether Heat would delete the stored deployment and create it anew."""
        if not self._record:
            return False
        names = [f"input {given['name']}" for given in inputs if given.get("replace_on_change")]
        spec = self._record.spec

        def has_changed(name: str) -> bool:
            part = self._fingerprints.get(name)
            return not spec.has(name, part) if isinstance(part, Fingerprint) else name in spec.parts

        return self._record.status != "done" or any(map(has_changed, ("signal_transport", *names)))

    def _earlier_outputs(self, config: ResolvedConfig) -> dict[str, Any]:
        """Return the stored values of the outputs. One that an update leaves out keeps that."""
        reply = self._record and self._record.outputs.get(REPLY)
        if not (reply and reply.data):
            return {}
        values = json.loads(reply.data)
        kept = {o["name"]: values[o["name"]] for o in config.outputs if o["name"] in values}
        self._secrets |= self._context.secrets.value(kept).secrets
        return kept

    def _steps(
        self, config: ResolvedConfig, inputs: list[dict[str, Any]], action: str
    ) -> list[dict[str, Any]]:
        """Return the hook's step for an action in a list, which is empty if there is none."""
        deployment, given = self._deployment, self._properties
        group, content = config.group, config.config
        if group == "component":
            entry = next((e for e in content["configs"] if action in e["actions"]), None)
            if entry is None:
                return []
            group, content = entry["tool"], entry["config"]
        elif action not in given["actions"]:
            return []
        own = deployment.own_inputs(self._evaluation, action)
        inputs = [*inputs, *(_input(name, value) for name, value in own.items())]
        values = {each["name"]: each["value"] for each in inputs}
        content = deployment.filled(self._evaluation, content, values)
        digests = [f.digest for f in self._fingerprints.values() if isinstance(f, Fingerprint)]
        document = hook_calls.AgentDocument(
            self._context.identifier(deployment.path, action, *sorted(digests)),
            given["name"] or config.name,
            group,
            content or ({} if "input_key" in given else ""),
            config.options,
            inputs,
            config.outputs,
        )
        try:
            calls = hook_calls.calls(document, self._label, deployment.definition.place("config"))
        except InputError as error:
            raise deployment.error(str(error), error.remedy, "config") from None
        step = {"action": action, "calls": calls, "outputs": config.outputs}
        # Only as it runs does it show whether the node has formup's agent or Heat's.
        is_pulled = self._host.node.transport == "pull"
        return [step | {"document": structs.asdict(document)} if is_pulled else step]


def may_be_replaced(deployment: SoftwareDeployment, host: Host, evaluation: Evaluation) -> bool:
    """Return whether a stored deployment may turn out to be created anew, by what is known now."""
    context = deployment.context
    if not (record := context.snapshot.units.get((deployment.path, host.node.name))):
        return False
    try:
        inputs = deployment.config(evaluation).inputs
    except (NotYetKnown, InputError):
        return True
    transport = Value.public(deployment.properties(evaluation)["signal_transport"])
    has_moved = not record.spec.has("signal_transport", context.fingerprint(transport))
    return has_moved or any(each.get("replace_on_change") for each in inputs)


def _input(name: str, value: Any) -> dict[str, Any]:
    return {"name": name, "type": "String", "value": value}


def _ordered(data: Any) -> Any:
    """Return the data with its maps sorted. To Heat, the order of keys is no change."""
    if isinstance(data, dict):
        return {key: _ordered(data[key]) for key in sorted(data)}
    return [_ordered(item) for item in data] if isinstance(data, list) else data
