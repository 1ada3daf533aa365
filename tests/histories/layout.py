"""Writes a definition as loops and included files, which must mean the same as one plain file."""

import json
import random
from dataclasses import replace


def with_loops(definition, seed):
    """Make items of some tasks. One without a rollout gets a second item, which is edited apart."""
    own = random.Random(seed)  # The rest of the history draws as it would.
    if seed % 5 not in (0, 2):
        return definition
    tasks = [definition.tasks[0]]
    for task in definition.tasks[1:]:
        item = replace(task, loop=f"{task.work}_each") if own.random() < 0.6 else task
        tasks.append(item)
        if item.loop and not item.rollout:
            tasks.append(replace(item, work=f"{task.work}b", names=(f"{task.work}b",)))
    return replace(definition, tasks=tuple(tasks))


def write(definition, file, first=()):
    """Write the cluster file. How many of its tasks it includes changes with the edits.

    The tasks in `first` go ahead of the definition's.
    """
    document = definition.as_file()
    tasks, items = dict(first), {}
    for task in definition.tasks:
        entry = document["tasks"].get(task.name)
        if task.loop:
            items.setdefault(task.loop, {})
            tasks.setdefault(
                task.loop, {"for_each": [], "run": "nothing deploy", "step": task.step}
            )
        if entry and task.loop:
            items[task.loop][task.names[-1]] = _item(task, entry)
            tasks[task.loop] = _loop(task, entry)
        elif entry:
            tasks[task.name] = entry
    names = list(tasks)
    cut = sum(task.version for task in definition.tasks) % (len(names) + 1)
    included = {"vars": items, "tasks": {name: tasks[name] for name in names[:cut]}}
    document |= {"include": "part*.json", "tasks": {name: tasks[name] for name in names[cut:]}}
    file.with_name("part1.json").write_text(json.dumps(included))
    file.write_text(json.dumps(document))


def _item(task, entry):
    return {
        "work": task.work,
        "version": task.version,
        "is_wanted": not task.is_skipped,
        "was": [f"{task.loop}/{old}" for old in entry.get("was", ())],
    }


def _loop(task, entry):
    own = {"work": "{{ each.value.work }}", "version": "{{ each.value.version }}"}
    return entry | {
        "for_each": f"{{{{ vars.{task.loop} }}}}",
        "was": "{{ each.value.was }}",
        "when": "each.value.is_wanted",
        **({} if task.rollout else {"inputs": entry["inputs"] | own}),
    }
