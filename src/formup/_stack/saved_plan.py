"""A plan in a file. It is stored by users: add fields with defaults, and rename none."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._engine.plan import Plan
from formup._model.errors import InputError
from formup._model.graph import UnitKey
from formup._model.records import Snapshot
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT
from formup._model.text import without_password
from formup._reports.plan import PlannedUnit, PlanReport, beyond
from formup._source.text import unreadable
from formup._stack.options import Options, PlanScope, with_environment
from formup._stack.workspace import Workspace
from formup._state.vault import Vault

FORMAT = 2
_WITH_KEY = 1  # Such a plan is safe with an earlier formup too.


class SavedPlan(Struct, frozen=True, kw_only=True):
    """What was asked, what it was asked of, and what came of it. It holds no secret."""

    formup_plan: int
    stack: str
    file: str
    nodes: str | None
    state: str | None
    params: dict[str, Any]
    secret_params: list[str]  # given with -P, and to be given again
    param_files: list[str]
    forced: list[str]
    limit: str | None
    destroy: bool
    fingerprints: dict[str, str]
    units: list[PlannedUnit]
    unchanged: int
    roles: str | None = None
    networks: str | None = None
    state_url: str | None = None
    remove: list[str] = []
    remove_node: list[str] = []
    reset: list[str] = []
    without: list[str] = []
    tasks: list[str] = []
    ssh_config: str | None = None
    lacked_key: bool = False
    unseen_params: list[str] = []  # for want of the key, it does not know their values

    def options(self, given: Options, folder: Path) -> Options:
        """Its paths are relative to its own `folder`. What is `given` wins over them."""
        if missing := [name for name in self.secret_params if name not in given.params]:
            message = f"the plan was made with the secret parameter '{missing[0]}'"
            raise InputError(message, "give it again with -P")
        is_default = given.file == Options().file
        found = with_environment(given)
        ssh_config = folder / self.ssh_config if self.ssh_config else None
        # On another machine than the plan's, the variable may be the only way to the nodes.
        if ssh_config and not ssh_config.exists() and found.ssh_config:
            ssh_config = None
        return replace(
            found,
            ssh_config=given.ssh_config or ssh_config,
            file=folder / self.file if is_default else given.file,
            name=given.name or self.stack,
            nodes=given.nodes or (folder / self.nodes if self.nodes else None),
            roles=given.roles or (folder / self.roles if self.roles else None),
            networks=given.networks or (folder / self.networks if self.networks else None),
            **({} if found.state or found.state_url else self._state(folder)),
            params={**self.params, **given.params},
            param_files=given.param_files or [folder / name for name in self.param_files],
            reset=[*self.reset, *given.reset],
        )

    def _state(self, folder: Path) -> dict[str, Any]:
        return {"state": folder / self.state if self.state else None, "state_url": self.state_url}

    def scope(self, given: PlanScope) -> PlanScope:
        """Consent may be added to it, and nothing else."""
        consent = (*self.remove, *given.remove), (*self.remove_node, *given.remove_node)
        part = tuple(self.without), tuple(self.tasks)
        return PlanScope(frozenset(self.forced), self.limit, self.destroy, *consent, *part)

    def refuse_if_stale(self, stack: Workspace, snapshot: Snapshot, vault: Vault) -> None:
        now = _fingerprints(stack, snapshot, vault, self.unseen_params, destroy=self.destroy)
        for what, then in self.fingerprints.items():
            if now.get(what) != then:
                raise _stale(f"its {what} changed")

    def refuse_if_beyond(self, plan: Plan) -> None:
        """Facts, a new leader or a rebuilt machine may bring work that nobody has approved."""
        if unit := beyond(plan, self.units):
            raise _stale(f"it does not list {unit[0]} on {unit[1]}")
        if self.lacked_key and (unit := _unseen_work(plan, self.units)):
            raise InputError(
                f"the saved plan was made without the key, and could not see why {unit[0]}"
                f" runs on {unit[1]}",
                "plan again, with the key",
            )


def _unseen_work(plan: Plan, approved: list[PlannedUnit]) -> UnitKey | None:
    """A `maybe` for want of the key approves only the changes that it has shown."""
    listed = {(unit.task, unit.node): unit for unit in approved if unit.action != "move"}
    for key, decision in plan.units.items():
        if unit := listed.get(key):
            shown = {change.name for change in unit.changes}
            is_guess = NO_KEY.reason in unit.reason and decision.action != "maybe"
            if (is_guess and not shown) or any(c.name not in shown for c in decision.changes):
                return key
    return None


def _stale(why: str) -> InputError:
    return InputError(f"the saved plan is stale: {why}", "plan again")


def save(stack: Workspace, scope: PlanScope, path: Path) -> PlanReport:
    stack.only_plans = True
    ledger, options = stack.dry_ledger(scope), stack.options
    snapshot, vault = ledger.snapshot, ledger.vault
    report = stack.report(stack.make_plan(ledger, scope), snapshot)
    plain = stack.plain_params()
    public = {name: value for name, value in options.params.items() if name in plain}
    values = {} if scope.destroy else stack.params().values
    unseen = sorted(name for name, value in values.items() if UNSEEN_TEXT in value.secrets)

    def relative(other: Path) -> str:
        return os.path.relpath(other.resolve(), path.resolve().parent)

    saved = SavedPlan(
        formup_plan=FORMAT if snapshot.lacks_key else _WITH_KEY,
        stack=stack.name,
        file=relative(options.file),
        nodes=relative(options.nodes) if options.nodes else None,
        state=relative(options.state) if options.state else None,
        state_url=without_password(options.state_url) if options.state_url else None,
        params=public,
        secret_params=sorted(options.params.keys() - public.keys()),
        param_files=list(map(relative, options.param_files)),
        forced=sorted(scope.forced),
        limit=scope.limit,
        destroy=scope.destroy,
        fingerprints=_fingerprints(stack, snapshot, vault, unseen, destroy=scope.destroy),
        units=report.units,
        unchanged=report.unchanged,
        roles=relative(options.roles) if options.roles else None,
        networks=relative(options.networks) if options.networks else None,
        remove=list(scope.remove),
        remove_node=list(scope.remove_node),
        reset=list(map(stack.keeping.files.portable, options.reset)),
        without=list(scope.without),
        tasks=list(scope.tasks),
        ssh_config=relative(options.ssh_config) if options.ssh_config else None,
        lacked_key=snapshot.lacks_key,
        unseen_params=unseen,
    )
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", "name another path") from None
    return report


def load(path: Path) -> SavedPlan:
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        version = data.get("formup_plan")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} is from a newer formup", "upgrade formup, or plan again")
        return msgspec.convert(data, SavedPlan)
    except OSError as error:
        raise unreadable(path, error, None) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InputError(f"{path} is not a saved plan", "write one with 'plan --out'") from None


def _fingerprints(
    stack: Workspace, snapshot: Snapshot, vault: Vault, unseen: Collection[str], *, destroy: bool
) -> dict[str, str]:
    def digest(value: object) -> str:
        return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()

    units = sorted((*key, record.attempt) for key, record in snapshot.units.items())
    state = (stack.name, snapshot.id if units else "", snapshot.last_attempt, units)
    if destroy:
        return {"state": digest(state)}
    definition = stack.definition()
    secret = {name for name, value in stack.params().values.items() if value.secrets}
    base = os.path.dirname(definition.file)
    files = {os.path.relpath(name, base): file for name, file in definition.files.items()}
    fingerprints = {
        "state": digest(state),
        "files": digest(files),
        "parameters": digest(
            {k: v for k, v in definition.params.items() if k not in {*secret, *unseen}}
        ),
    }
    # Without a key, a fingerprint would let anybody who has the plan guess at the secrets.
    if secret and vault.has_key:
        values = msgspec.json.encode(
            {name: definition.params[name] for name in secret}, order="sorted"
        )
        fingerprints["secret parameters"] = vault.digest(values, True)
    return fingerprints
