"""How ssh reaches a machine that a provider has made. To ssh, it has the name of the node.

So `Host i-*` in the user's configuration applies, and a key is never tied to an address, which
the next machine may get.
"""

import time
from collections.abc import Mapping

from formup._model.work import Node
from formup._transport.pins import PinnedHostKeys


def options(node: Node, effective: Mapping[str, str], pins: PinnedHostKeys) -> list[str]:
    """Return ssh's options for such a machine. They only ever make its checks stricter.

    `effective` has the settings that ssh would use without them.
    """
    assert node.origin
    given = {"HostKeyAlias": node.name, "CheckHostIP": "no"}
    if (
        effective.get("hostname", node.name) == node.name.lower()
        and "proxycommand" not in effective
    ):
        is_inside = "proxyjump" in effective or node.site
        given["HostName"] = node.origin.inner if is_inside else node.origin.outer
    if pins.keys(node.name):
        # This file replaces the user's, so that no other key is accepted under this name.
        quoted = str(pins.path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        given |= {"UserKnownHostsFile": f'"{quoted}"', "StrictHostKeyChecking": "yes"}
        given["UpdateHostKeys"] = "no"
    elif effective.get("stricthostkeychecking") == "ask" and time.time() < node.origin.boots_until:
        # The provider is about to publish its keys, and then the user need not be asked.
        given["StrictHostKeyChecking"] = "yes"
    return [word for key, value in given.items() for word in ("-o", f"{key}={value}")]
