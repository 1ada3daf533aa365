"""What a creation or an update would do, in the words of Heat's previews."""

from collections import defaultdict

from formup._heat.description import ListedResource, Outline
from formup._server.documents import Document, StackDocuments, settings
from formup._server.paths import parent_of, with_parents
from formup._server.questions import Checked
from formup._state.submissions import StackRequest

_CHANGES = ("added", "deleted", "replaced", "unchanged", "updated")


def creation(name: str, outline: Outline, request: StackRequest) -> Document:
    """Return a stack that has yet to be created, with all its resources."""
    resources = [_new(name, path, listed) for path, listed in outline.resources.items()]
    identity = {"id": "None", "stack_name": name, "resources": resources}
    return identity | settings(name, outline, request)


def update(stack: StackDocuments, checked: Checked, *, nested: bool) -> dict[str, list[Document]]:
    """Return the resources by what an update would do to them. One that may change is `updated`."""
    stored, left_over = stack.stored, set(checked.left_over)
    new = {path: each for path, each in checked.outline.resources.items() if path not in left_over}
    actions = defaultdict(set)
    for path, action in checked.planned:
        actions[path].add(action)

    def change_of(path: str) -> str:
        before, after = stored.resources.get(path), new.get(path)
        if not (before and after):
            return "deleted" if before else "added"
        if "create" in actions[path] and path not in stored.units:
            return "added"
        is_edited = before.digest != after.digest or not after.digest
        # A new id comes from a mark. For a deployment or a stack, the plan tells what that means.
        is_plain = after.inputs is None and before.id not in stored.nested
        is_renewed = is_plain and before.digest and before.id != after.id
        if (
            is_renewed
            or actions[path] & {"create", "delete"}
            or before.type != after.type
            or (before.node and after.node and before.node != after.node)
            or (is_edited and after.is_immutable)
        ):
            return "replaced"
        return "updated" if is_edited or actions[path] else "unchanged"

    changes = {path: change_of(path) for path in new | stored.resources}
    for path in [path for path, change in changes.items() if change != "unchanged"]:
        for parent in with_parents(parent_of(path)):
            if changes.get(parent) == "unchanged":
                changes[parent] = "updated"
    found: dict[str, list[Document]] = {change: [] for change in _CHANGES}
    for path, change in changes.items():
        if nested or not parent_of(path):
            is_stored = path in stored.resources
            document = stack.resource(path) if is_stored else _new(stack.name, path, new[path])
            found[change].append(document)
    return found


def _new(stack: str, path: str, listed: ListedResource) -> Document:
    return {
        "stack_name": stack,
        "resource_name": path,
        "resource_type": listed.type,
        "resource_status": "INIT_COMPLETE",
        "physical_resource_id": "",
    }
