"""Hands a config to a hook of heat-agents that is installed on the node."""

import json
import os
import re
import time

from formup._runner import disk
from formup._runner.context import Context, Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

_DIRECTORIES = ("/usr/libexec/heat-config/hooks", "/var/lib/heat-config/hooks")


def run(context: Context, args: "Dict[str, Any]") -> "Dict[str, Any]":
    """Run the hook for the document's group, and return its reply."""
    document = dict(
        args["document"], creation_time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    )
    name = re.sub(r"[^\w.-]", "", document["group"], flags=re.ASCII)
    directories = [*filter(None, [context.variable("HEAT_CONFIG_HOOKS")]), *_DIRECTORIES]
    hook = next(filter(os.path.isfile, (os.path.join(d, name) for d in directories)), None)
    if not hook:
        message = "%s has no hook for the group '%s'; install heat-agents' in %s"
        raise Failure(message % (context.spool.node, document["group"], directories[0]), 127)
    with os.fdopen(disk.create(context.file("document")), "w") as file:
        json.dump(document, file)
    printed = bytearray()

    def sink(data: bytes, is_error: bool) -> None:
        write = context.log if is_error else printed.extend
        write(data)

    argv = [b"/bin/sh", b"-c", b'exec "$0" < "$1"', hook.encode(), context.file("document")]
    code = context.execute(argv, {}, sink, apart=True)
    try:
        reply = dict(json.loads(printed.decode()))
    except (ValueError, TypeError):
        reply = {"deploy_stdout": printed.decode("utf-8", "replace")}
    for key in ("deploy_stdout", "deploy_stderr"):
        context.show(str(reply.get(key) or "").encode("utf-8", "replace"), key == "deploy_stderr")
    status = reply.get("deploy_status_code") or code
    if str(status) != "0":
        exit_code = int(status) if re.fullmatch(r"\d{1,9}", str(status)) else None
        raise Failure("the hook %s reported status %s" % (name, status), exit_code)
    return reply
