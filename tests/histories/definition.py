"""Random cluster files and edits of them, in a form that also says what they should come to."""

from dataclasses import dataclass, replace

PASSWORD = "password"
_FEWEST = {"db": 3, "web": 1}  # fewer than three members cannot keep a quorum


@dataclass(frozen=True)
class Node:
    machine: str  # its address
    role: str
    names: tuple[str, ...]  # today's is the last

    @property
    def name(self):
        return self.names[-1]


@dataclass(frozen=True)
class Task:
    work: str  # what its scripts are called, which no rename changes
    role: str | None
    kind: str  # "plain", "group", "once", "primary" or "others"
    names: tuple[str, ...]
    step: int = 0
    needs: str | None = None
    rollout: dict | None = None
    teardown: str | None = None  # "node" or "primary"
    is_idempotent: bool = False
    reads_primary: bool = False
    version: int = 1  # a negative one locks everybody out
    says_was: bool = True
    is_present: bool = True
    is_skipped: bool = False
    loop: str = ""  # if it is an item of one, with its own name as the key

    @property
    def name(self):
        return f"{self.loop}/{self.names[-1]}" if self.loop else self.names[-1]

    @property
    def window(self):
        return (self.rollout or {}).get("window")

    @property
    def is_tried_first(self):
        """Whether one node has to get through a change before any other begins."""
        return self.window == 1 or (self.window == 2 and "canary" in self.rollout)

    @property
    def drained_at(self):
        """The `at` of a group's draining and enabling, if they run elsewhere."""
        return {"t2": "N@db", "t3": {"primary": "db"}}.get(self.work)

    @property
    def is_active(self):
        return self.is_present and not self.is_skipped


@dataclass(frozen=True)
class Definition:
    nodes: tuple[Node, ...]
    tasks: tuple[Task, ...]  # in file order, with those that the file does not have just now
    has_probe: bool

    def task(self, work):
        return next(task for task in self.tasks if task.work == work)

    def machines(self, role):
        return [node.machine for node in self.nodes if role in (None, node.role)]

    def with_task(self, task, **changes):
        tasks = (replace(each, **changes) if each is task else each for each in self.tasks)
        return replace(self, tasks=tuple(tasks))

    def without_machine(self, machine):
        """It stays if its role would become too small."""
        nodes = tuple(node for node in self.nodes if node.machine != machine)
        smaller = replace(self, nodes=nodes)
        is_enough = all(len(smaller.machines(role)) >= size for role, size in _FEWEST.items())
        return smaller if is_enough else self

    def needed_by(self, task):
        """The tasks that it waits for on all of their nodes."""
        needed = [each for each in self.tasks if each.step < task.step]
        while task.needs and (task := self.task(task.needs)).is_present:
            needed.append(task)
        return [each for each in needed if each.is_active]

    def as_file(self):
        roles = {
            role: {"nodes": [n.name for n in self.nodes if n.role == role]} for role in _FEWEST
        }
        if self.has_probe:
            roles["db"]["primary"] = {"probe": "leader probe"}
        nodes = {n.name: {"address": n.machine, "was": n.names[:-1]} for n in self.nodes}
        return {
            "name": "sim",
            "roles": roles,
            "nodes": nodes,
            "tasks": {task.name: self._entry(task) for task in self.tasks if task.is_present},
            "outputs": {"leader": "{{ roles.db.primary.address }}"},
        }

    def _entry(self, task):
        inputs = {"version": task.version}
        if task.window == "quorum":
            inputs["password"] = self.task(PASSWORD).version
        needed = task.needs and self.task(task.needs)
        entry = {
            "role": task.role,
            "step": task.step,
            "needs": needed and needed.is_present and needed.name,
            "was": task.says_was and task.names[:-1],
            "when": task.is_skipped and "false",
            "rollout": task.rollout,
            "idempotent": task.is_idempotent,
            "once": task.kind == "once",
            "only": task.kind in ("primary", "others") and task.kind,
            "check": (task.rollout or task.kind == "once") and f"{task.work} check",
            "teardown": task.teardown and {"run": f"{task.work} undo", "at": task.teardown},
        }
        if task.kind == "group":
            entry["tasks"] = _members(task, inputs)
        else:
            entry |= {"run": f"{task.work} deploy", "inputs": inputs}
        return {key: value for key, value in entry.items() if value or key == "step"}


def _members(task, inputs):
    around = {"around": True} | ({"at": task.drained_at} if task.drained_at else {})
    members = {"drain": around}
    if task.reads_primary:
        members["seed"] = {"inputs": inputs, "outputs": "seed"}
        inputs = inputs | {"seed": "{{ tasks.seed.primary.seed }}"}
    members |= {"deploy": {"inputs": inputs}, "enable": around}
    return {name: keys | {"run": f"{task.work} {name}"} for name, keys in members.items()}


def drawn(rng):
    sizes = {"db": rng.choice([3, 3, 4, 5]), "web": rng.randint(1, 4)}
    nodes = [_node(role, number + 1) for role, size in sizes.items() for number in range(size)]
    tasks = [Task(PASSWORD, "db", "plain", (PASSWORD,))]
    for number in range(1, rng.randint(3, 6)):
        tasks.append(_task(rng, f"t{number}", tasks))
    return Definition(tuple(nodes), tuple(tasks), has_probe=rng.random() < 0.5)


def _node(role, number):
    return Node(f"{role}{number}.test", role, (f"{role}{number}",))


def _task(rng, work, earlier):
    kind = rng.choice(["plain"] * 4 + ["group"] * 3 + ["once", "once", "primary", "others"])
    is_everywhere = kind in ("plain", "group")
    role = rng.choice(["db", "db", "web", None] if is_everywhere else ["db", "db", "web"])
    rollout = (
        _rollout(rng, role) if kind == "group" or (is_everywhere and rng.random() < 0.7) else None
    )
    # Without a teardown, a task that leaves is forgotten, and so is a node that it has left down.
    teardowns = ["node", "node", "primary"] if rollout else [None, "node"]
    return Task(
        work,
        role,
        kind,
        (work,),
        step=earlier[-1].step + (rng.random() < 0.3),
        needs=rng.choice(earlier).work if rng.random() < 0.4 else None,
        rollout=rollout,
        teardown=None if kind in ("primary", "others") else rng.choice(teardowns),
        is_idempotent=kind != "once" and rng.random() < 0.3,
        reads_primary=kind == "group" and rollout.get("primary") == "first",
        is_present=rng.random() < 0.9,
    )


def _rollout(rng, role):
    choices = {
        "window": rng.choice([1, 1, 2] + ["quorum"] * 4 * (role == "db")),
        "primary": rng.choice([None, None, "first", "last"]),
        "canary": rng.choice([0, 0, 1]),
        "max_failures": rng.choice([0, 0, 0, 1]),
    }
    return {key: value for key, value in choices.items() if value}


def edited(definition, rng, serial):
    """Return the definition after one edit, and words for it. `serial` has never been used."""
    task, node = rng.choice(definition.tasks), rng.choice(definition.nodes)
    edits = ["change"] * 5 + ["revert", "rename", "add node", "drop node", "rename node"]
    edit = rng.choice(edits + ["toggle", "toggle", "skip"] * (task.work != PASSWORD))
    if edit == "add node":
        new = _node(node.role, 10 + serial)
        return replace(definition, nodes=(*definition.nodes, new)), f"add {new.name}"
    if edit == "drop node":
        return definition.without_machine(node.machine), f"drop {node.name}"
    if edit == "rename node":
        new = replace(node, names=(*node.names, f"{node.names[0]}-{serial}"))
        nodes = tuple(new if each is node else each for each in definition.nodes)
        return replace(definition, nodes=nodes), f"rename {node.name} to {new.name}"
    # Only where leaving out `was` can end something is formup bound to notice.
    says_was = (
        not (task.teardown or task.kind == "once") or not task.is_present or rng.random() < 0.5
    )
    changes = {
        "change": {
            "version": -serial if task.is_tried_first and rng.random() < 0.15 else 1 + serial
        },
        "revert": {"version": 1},
        "rename": {"names": (*task.names, f"{task.work}_{serial}"), "says_was": says_was},
        "toggle": {"is_present": not task.is_present, "says_was": True},
        "skip": {"is_skipped": not task.is_skipped},
    }[edit]
    return definition.with_task(task, **changes), f"{edit} {task.name}: {changes}"
