"""Stops Salt's functions that do nothing, or the wrong thing, without a master.

The controller refuses those that it can see. For the rest, Salt is given modules that take the
place of its own, in which these functions note their names in a file, and fail.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterable

PROBLEM = "%s needs a Salt master, and each node runs Salt by itself"
_ORDER = "make each step a task with its own 'target', and order the tasks with 'needs' or 'step'"
_DATA = (
    "give the task an input, which is pillar, from 'roles' or from another task's outputs, as in"
    " \"{{ roles.db.nodes | map(attribute='address') | list }}\""
)
_EVENTS = "put what the event sets off into a task that has 'watch' or 'needs', and perhaps 'at'"
# By the kind of module and its name: Salt's file, the functions, and formup's own way.
_MODULES = {
    "states/salt": (
        "saltmod",
        "state function runner parallel_runners wheel wait_for_event",
        _ORDER,
    ),
    "states/event": ("event", "send wait fire_master mod_watch", _EVENTS),
    "modules/mine": ("mine", "get get_docker send update delete flush", _DATA),
    "modules/publish": ("publish", "publish full_data runner", _DATA),
    "modules/saltutil": ("saltutil", "cmd cmd_iter runner wheel", _ORDER),
    "modules/event": ("event", "send fire_master", _EVENTS),
}
# Salt loads one file of each name, so this one runs Salt's own first, for the other functions.
_STAND_IN = """\
import os as _os, salt as _salt
with open(_os.path.join(_os.path.dirname(_salt.__file__), "%(kind)s/%(stem)s.py"), "rb") as _file:
    exec(compile(_file.read(), _file.name, "exec"))
def __virtual__():
    return %(module)r
def _refuse(function):
    with open(%(notes)r, "a") as notes:
        notes.write(%(kind)r + " " + function + "\\n")
    raise RuntimeError(%(problem)r %% function)
"""
_FUNCTION = "def %s(*args, **kwargs):\n    _refuse(%r)\n"


def remedy_for(kind: str, function: str) -> str:
    """Return what to write in place of a function of `states` or `modules`, or "" if it works."""
    module, _, name = function.partition(".")
    _, names, remedy = _MODULES.get("%s/%s" % (kind, module), ("", "", ""))
    return remedy if name in names.split() else ""


def stand_ins(notes: str, spared: "Iterable[str]") -> "Dict[str, str]":
    """Return the texts of the modules by their paths. They write to the file `notes`."""
    texts = {}
    for key in set(_MODULES).difference(spared):
        (kind, module), (stem, names, _) = key.split("/"), _MODULES[key]
        fields = {"kind": kind, "stem": stem, "module": module, "notes": notes, "problem": PROBLEM}
        functions = (_FUNCTION % (name, module + "." + name) for name in names.split())
        texts["%s/%s.py" % (kind, stem)] = _STAND_IN % fields + "".join(functions)
    return texts
