"""Makes Podman's containers outlive the login, and those with `restart: always` a reboot.

Docker's daemon sees to both. Podman has none: a user's containers end with that user's last login
unless the user is lingering, and only `podman-restart.service` starts any at a boot.
"""

import os

from formup._runner import disk, logind
from formup._runner.context import Context, Failure
from formup._runner.hooks import tool
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List

_UNIT = "podman-restart.service"
_AT_BOOT = ("always", "unless-stopped")
_NO_LINGERING = (
    "Podman's containers would end with %s's login; have root run 'loginctl enable-linger %s',"
    " for example in an earlier task with 'sudo: true'"
)
_NO_UNIT = (
    "Podman's containers would not start after a reboot (%s); install Podman with its units, and"
    " have %s run '%s'"
)


def prepare(
    context: Context, specs: "List[Dict[str, Any]]", announce: "Callable[[str, str], bool]"
) -> None:
    """Enable what these containers need, or raise Failure with what has to be enabled."""
    services = [spec for spec in specs if spec["kind"] == "service"]
    at_boot = any(_policy(spec["options"]) in _AT_BOOT for spec in services)
    if not os.path.isdir("/run/systemd/system"):
        if at_boot:
            context.remark = "without systemd, nothing starts Podman's containers after a reboot"
        return
    uid = os.geteuid()
    if uid and services and not logind.is_lingering(uid) and announce("enable", "lingering"):
        _linger(uid)
    # The files alone say what is enabled, so neither command needs the user's manager to be up.
    system = System(context)
    system.env["SYSTEMD_OFFLINE"] = "1"
    systemctl = ["systemctl", "--user"] if uid else ["systemctl"]
    if at_boot and system.ask(*systemctl, "is-enabled", _UNIT).code and announce("enable", _UNIT):
        command = [*systemctl, "enable", _UNIT]
        answer = system.try_run(*command)
        if answer.code:
            why = tool.one_line(answer.errors)
            raise Failure(_NO_UNIT % (why, logind.user_name(uid), " ".join(command)))


def _linger(uid: int) -> None:
    if not (logind.enable_lingering() or logind.is_lingering(uid)):
        user = logind.user_name(uid)
        raise Failure(_NO_LINGERING % (user, user))


def with_policy_for_boot(options: "List[str]") -> "List[str]":
    """Return the options with `always` for `unless-stopped`, if Podman's unit starts only those."""
    if _policy(options) != "unless-stopped":
        return options
    for folder in (b"/usr/local/lib", b"/usr/lib", b"/lib"):
        path = folder + b"/systemd/system/" + _UNIT.encode()
        if os.path.exists(path):
            text = disk.read(path)
            is_started = "should-start-on-boot" in text or "unless-stopped" in text
            return options if is_started else [*options, "--restart=always"]
    return options


def _policy(options: "List[str]") -> str:
    """Return the restart policy that some options give."""
    words = [part for option in options for part in option.split("=", 1)]
    given = [value for flag, value in zip(words, words[1:]) if flag == "--restart"]
    return given[-1] if given else ""
