"""Enrolls a machine that a provider has made. This is its user data, which holds no credential.

It makes up a secret and prints that secret's digest on the console. formup reads the console
through the provider, and the server then trades the secret for the agent and its credential.
"""

import hashlib
import json
import os
import ssl
import sys
import time
import urllib.request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

CONSOLE = "/dev/console"


def join(url: str, ca: str) -> None:
    """Print the digest, and go on in the background until the machine is enrolled."""
    secret = os.urandom(32).hex()
    sys.stdout.write("\nformup-join %s\n" % hashlib.sha256(secret.encode()).hexdigest())
    sys.stdout.flush()
    # The boot must not wait for an apply.
    if os.fork():
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        _enrol(url, ca, secret)
    except (Exception, SystemExit) as error:
        _tell("this machine cannot enrol: %s: %s" % (type(error).__name__, error))
        sys.exit(1)


def _enrol(url: str, ca: str, secret: str) -> None:
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=ca or None))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    request = urllib.request.Request(
        url + "/agent/join", None, {"Authorization": "Bearer " + secret}
    )
    pause, answer = 0.1, None
    told = set()
    while not answer:
        time.sleep(pause)
        pause = min(1.5 * pause, 5)
        try:
            answer = json.loads(opener.open(request, timeout=60).read().decode())
        except Exception as error:
            # Each reason is told once, or the digest would scroll away.
            if str(error) not in told:
                told.add(str(error))
                is_early = getattr(error, "code", None) in (401, 403)
                reason = "no apply has admitted this machine yet" if is_early else error
                _tell("still trying to enrol at %s: %s" % (url, reason))
    agent: "Dict[str, Any]" = {"__name__": "agent"}
    exec(answer["program"], agent)
    config = {"url": url, "ca": ca, "credential": answer["credential"], "service": True}
    agent["install"](answer["program"].encode(), config)


def _tell(line: str) -> None:
    """Write to the console, which is all that anybody sees of a machine that has not enrolled."""
    try:
        console = os.open(CONSOLE, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
        with open(console, "wb") as stream:
            stream.write(("formup: %s\n" % line).encode("ascii", "replace"))
    except OSError:
        pass
