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
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT
from formup._model.text import without_password
from formup._reports.plan import PlannedUnit, PlanReport, unapproved_unit
from formup._source.text import shown_path, unreadable
from formup._stack.options import Options, with_variables
from formup._stack.planner import check_out_path
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._state.ledger import SqlLedger

FORMAT = 2
_FORMAT_WITH_KEY = 1  # Such a plan is safe with an earlier formup too.


class SavedPlan(Struct, frozen=True, kw_only=True):
    """A plan with the options that it was made with, and digests of its inputs, but no secret."""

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
    newest: list[str] = []
    choices: dict[str, dict[str, str]] = {}  # such as images, by provider

    def options(self, given: Options, folder: Path) -> Options:
        """Return the options to apply it with.

        Its paths start at `folder`, and the `given` ones win.
        """
        if missing := [name for name in self.secret_params if name not in given.params]:
            message = f"the plan was made with the secret parameter '{missing[0]}'"
            raise InputError(message, "give it again with -P")
        is_default = given.file == given.cwd / Options().file
        found = with_variables(given)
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

    def request(self, given: RunRequest) -> RunRequest:
        """Return the request that it was made for. The `given` one may add consent, and no work."""
        options = given.options
        if options["force"] or given.is_partial or options["repair"] or options["newest"]:
            remedy = "leave out --force, --limit, --without, --task, --newest and --repair"
            raise InputError("a saved plan is applied as it is", remedy)
        return RunRequest("destroy" if self.destroy else "apply", options).with_options(
            {
                "force": self.forced,
                "limit": self.limit,
                "without": self.without,
                "task": self.tasks,
                "newest": self.newest,
                "remove": (*self.remove, *options["remove"]),
                "remove_node": (*self.remove_node, *options["remove_node"]),
            }
        )

    def refuse_if_stale(self, project: Project, ledger: SqlLedger) -> None:
        """Raise InputError if the state, the files or the parameters have changed since."""
        now = _fingerprints(project, ledger, self.unseen_params, destroy=self.destroy)
        for what, then in self.fingerprints.items():
            if now.get(what) != then:
                raise _stale(f"its {what} changed")

    def refuse_if_beyond(self, plan: Plan) -> None:
        """Raise InputError for unapproved work, as new facts, leaders or machines may bring."""
        if unit := unapproved_unit(plan, self.units):
            raise _stale(f"it does not list {unit[0]} on {unit[1]}")
        if self.lacked_key and (unit := _unseen_work(plan, self.units)):
            raise InputError(
                f"the saved plan was made without the key, and could not see why {unit[0]}"
                f" runs on {unit[1]}",
                "plan again, with the key",
            )


def _unseen_work(plan: Plan, approved: list[PlannedUnit]) -> UnitKey | None:
    """Return a unit whose changes were not shown for want of the key, and so are not approved."""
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


def save(
    project: Project, request: RunRequest, report: PlanReport, ledger: SqlLedger, path: Path
) -> None:
    """Write a plan to a file, with all that is needed to apply just that later."""
    check_out_path(project, path)
    options, asked, snapshot = project.workspace.options, request.options, ledger.snapshot
    plain = project.public_params()
    public = {name: value for name, value in options.params.items() if name in plain}
    values = {} if request.is_destroy else project.params().values
    unseen = sorted(name for name, value in values.items() if UNSEEN_TEXT in value.secrets)

    def relative(other: Path) -> str:
        return os.path.relpath(other.resolve(), path.resolve().parent)

    saved = SavedPlan(
        formup_plan=FORMAT if snapshot.lacks_key else _FORMAT_WITH_KEY,
        stack=project.workspace.name,
        file=relative(options.file),
        nodes=relative(options.nodes) if options.nodes else None,
        state=relative(options.state) if options.state else None,
        state_url=without_password(options.state_url) if options.state_url else None,
        params=public,
        secret_params=sorted(options.params.keys() - public.keys()),
        param_files=list(map(relative, options.param_files)),
        forced=sorted(set(asked["force"])),
        limit=asked["limit"],
        destroy=request.is_destroy,
        fingerprints=_fingerprints(project, ledger, unseen, destroy=request.is_destroy),
        units=report.units,
        unchanged=report.unchanged,
        roles=relative(options.roles) if options.roles else None,
        networks=relative(options.networks) if options.networks else None,
        remove=list(asked["remove"]),
        remove_node=list(asked["remove_node"]),
        reset=list(map(project.kept.files.portable, options.reset)),
        without=list(asked["without"]),
        tasks=list(asked["task"]),
        ssh_config=relative(options.ssh_config) if options.ssh_config else None,
        lacked_key=snapshot.lacks_key,
        unseen_params=unseen,
        newest=sorted(asked["newest"]),
        choices={name: chosen for name, chosen in project.choices.items() if chosen},
    )
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")
    except OSError as error:
        raise InputError(
            f"cannot write {shown_path(path)}: {error.strerror}", "name another path"
        ) from None


def load(path: Path) -> SavedPlan:
    """Read a saved plan. Raises InputError."""
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        version = data.get("formup_plan")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} is from a newer formup", "upgrade formup, or plan again")
        return msgspec.convert(data, SavedPlan)
    except OSError as error:
        raise unreadable(path, error, None) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        remedy = "name a file that a plan was saved to"
        raise InputError(f"{path} is not a saved plan", remedy) from None


def _fingerprints(
    project: Project, ledger: SqlLedger, unseen: Collection[str], *, destroy: bool
) -> dict[str, str]:
    """Return a digest of each thing that a plan follows from."""

    def digest(value: object) -> str:
        return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()

    snapshot, vault = ledger.snapshot, ledger.vault
    units = sorted((*key, record.attempt) for key, record in snapshot.units.items())
    last = project.workspace.views().last_applied_attempt()
    state: tuple[object, ...] = (project.workspace.name, snapshot.id if units else "", last, units)
    state += (snapshot.rotations,) if snapshot.rotations else ()
    if destroy:
        return {"state": digest(state)}
    definition = project.definition()
    secret = {name for name, value in project.params().values.items() if value.secrets}
    base = os.path.dirname(definition.file)
    files = {os.path.relpath(name, base): file for name, file in definition.files.items()}
    hidden = secret.union(unseen)
    public = {name: data for name, data in definition.params.items() if name not in hidden}
    fingerprints = {"state": digest(state), "files": digest(files), "parameters": digest(public)}
    # Without a key, a fingerprint would let anybody who has the plan guess at the secrets.
    if secret and vault.has_key:
        secrets = {name: definition.params[name] for name in secret}
        values = msgspec.json.encode(secrets, order="sorted")
        fingerprints["secret parameters"] = vault.digest(values, True)
    return fingerprints
