"""Words for why a run does not begin, each with its ways forward."""

from collections.abc import Iterator, Sequence

from formup._engine.plan import Plan
from formup._engine.removal.endings import Ending
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import InputError, RefusedError
from formup._model.hosts import is_departed
from formup._model.masking import Masker
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.work import Node
from formup._reports.plan import teardown_text
from formup._stack.files import NODES
from formup._stack.workspace import Workspace

_MOST_LINES = 12  # of one script, or of one list


def of_endings(
    endings: Sequence[Ending], snapshot: Snapshot, masker: Masker, *, tears_down: bool = True
) -> RefusedError:
    """One error lists them all, so that one command can agree to them all."""
    protected = [ending for ending in endings if ending.option is None]
    notes = []
    for ending in protected or endings:
        scripts = _scripts(ending, snapshot, masker) if tears_down else ()
        notes += [ending.message, *scripts, *filter(None, [ending.hint])]
    if protected:
        remedy = "if that is meant, take 'protect' off, and apply that before anything else changes"
        return RefusedError.of(
            [Diagnostic("this would end what is protected", None, remedy, (*notes,))]
        )
    command = Command("if that is meant", consent_words(endings))
    message = "this would end something for good, and a yes is not enough for that"
    return RefusedError.of([Diagnostic(message, None, "", (*notes,), commands=(command,))])


def consent_words(endings: Sequence[Ending]) -> tuple[str, ...]:
    """The options that agree to these."""
    pairs = {
        (ending.option, name): None
        for ending in endings
        if ending.option
        for name in (ending.tasks if ending.option == "--remove" else ending.nodes)
    }
    return tuple(word for pair in pairs for word in pair)


def of_other_machines(endings: Sequence[Ending]) -> RefusedError:
    """For a command that takes no consent."""
    nodes = dict.fromkeys(node for ending in endings for node in ending.nodes)
    commands = tuple(Command(f"if the old {node} is gone", (node,), "forget") for node in nodes)
    message = f"{fold(nodes)}: other machines answer than those that the stack was set up on"
    remedy = "see that --nodes and --ssh-config are this stack's"
    return RefusedError.of([Diagnostic(message, None, remedy, commands=commands)])


def refuse_unproven(plan: Plan, snapshot: Snapshot) -> None:
    """What runs once must not be left to chance, either way."""
    tasks = {
        task: None
        for (task, node), decision in plan.units.items()
        if task in snapshot.unproven and decision.action in ("held", "maybe")
        if not plan.intent.forces((task, node))
    }
    if tasks:
        notes = tuple(f"{task}: {snapshot.unproven[task]}" for task in tasks)
        commands = (
            Command("if it has run", Command.each("--assume", tasks), "adopt"),
            Command("to run it now", Command.each("--force", tasks)),
        )
        message = f"it is not known whether {', '.join(tasks)} has run, and it runs only once"
        raise RefusedError.of([Diagnostic(message, None, "", notes, commands=commands)])


def refuse_other_nodes(stack: Workspace, snapshot: Snapshot) -> None:
    """`destroy` works from the state, so a nodes file can only show that another stack is meant."""
    stored = {
        name: known.node
        for name, known in snapshot.nodes.items()
        if not (is_departed(name) or known.node.origin)
    }
    if not ((given := stack.options.given_nodes) and stored):
        return
    listed, is_whole = stack.listed_nodes()
    notes = [
        f"{name} has {difference}"
        for name, node in listed.items()
        if name in stored
        for difference in _differences(node, stored[name])
    ]
    if len(notes) > _MOST_LINES:
        notes[_MOST_LINES:] = [f"({len(notes) - _MOST_LINES} more differences)"]
    if strange := listed.keys() - stored.keys():
        notes.append(f"it lists {fold(strange)}, which the stack does not have")
    is_usual = stack.keeping.files.is_kept(NODES, given)
    if is_whole and not is_usual and (lacking := stored.keys() - listed.keys()):
        notes.append(f"it lacks {fold(lacking)}, which the stack has")
    if notes:
        message = f"--nodes does not have the nodes of stack '{stack.name}'"
        remedy = (
            "if another stack is meant, give its --name; to destroy this one, leave --nodes out"
        )
        raise InputError.of([Diagnostic(message, None, remedy, (*notes,))])


def _differences(node: Node, stored: Node) -> Iterator[str]:
    """Only what the entry spells out is compared, since the cluster file may not be there."""
    has_address = node.address != node.name and node.transport != "local"
    for what, given, known in (
        ("address", node.address if has_address else None, stored.address),
        ("ssh.host", node.ssh.host, stored.ssh.host),
        ("ssh.port", node.ssh.port, stored.ssh.port),
    ):
        if given not in (None, known):
            yield f"the {what} {given} there, and {known or 'none'} in the stack"


def _scripts(ending: Ending, snapshot: Snapshot, masker: Masker) -> Iterator[str]:
    for task in ending.tasks:
        records = (snapshot.units.get((task, node)) for node in ending.nodes)
        if lines := next(
            filter(None, (teardown_text(r, masker) for r in records)), ""
        ).splitlines():
            yield f"  the teardown of {task}:"
            yield from (f"  | {line}" for line in lines[:_MOST_LINES])
            if len(lines) > _MOST_LINES:
                yield f"  ({len(lines) - _MOST_LINES} more lines; 'plan -v' shows them)"
