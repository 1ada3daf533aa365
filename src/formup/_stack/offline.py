"""Tells a unit that has failed because its stand-in has no way out from one with another fault."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from formup._model.diagnostics import Command
from formup._model.events import UnitFinished

# These are the words of apt, dnf and the C library, which the hooks quote in English.
_NOT_FETCHED = re.compile(
    r"(Failed|Unable) to (fetch|download)|Cannot download|Curl error|timed out after"
)
_NOT_IN_THE_INDEX = re.compile(
    r"Unable to locate package|has no installation candidate|has no version|Unable to find a match"
)
_NOT_DOWNLOADED = re.compile(
    r"cannot download http\S+: .*"
    r"(is unreachable|No route to host|name resolution|not known|Try again|timed out)"
)


def with_way_out(unit: UnitFinished, package_tasks: Collection[str]) -> UnitFinished:
    """Return a failure of an offline rehearsal, with `--online` advised if that may help."""
    if unit.task in package_tasks and _NOT_IN_THE_INDEX.search(unit.message):
        remedy = "check how the package's name and version are spelled"
        purpose = "only if they are right, and the stand-in's index is too old to have them"
    elif unit.task in package_tasks and _NOT_FETCHED.search(unit.message):
        remedy = "stand-ins are offline, and have only the packages in their cache"
        purpose = "to let them fetch packages"
    elif _NOT_DOWNLOADED.search(unit.message):
        remedy = "stand-ins are offline; put the file into their image, or use 'source'"
        purpose = "or, to let them download it"
    else:
        return unit
    online = Command(purpose, ("--online",))
    return replace(unit, remedy=unit.remedy or remedy, commands=(*unit.commands, online))
