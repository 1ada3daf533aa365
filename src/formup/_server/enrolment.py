"""What an operator hands to a node, so that it starts to pull."""

import base64
import json
import shlex

from formup._model.diagnostics import START_SERVER
from formup._model.errors import InputError
from formup._model.names import is_host
from formup._server.state import ServerState

# It has no ": " and no " #", so that it is also a plain scalar in the YAML of cloud-init.
_FETCH = (
    "import base64,json,os,sys,urllib.request as u;"
    "sys.excepthook=lambda t,e,_:sys.stderr.write("
    '"The agent is not installed, because of %s\\n%s"%('
    'str(e) or t.__name__,"Check the clock here, and the --url, --tls-cert and --tls-ca of the'
    ' server. Then enroll the node again.\\n"*bool(re.search("SSL|Certificate",repr(e)))));'
    "import re,ssl;"
    'c=json.loads(base64.b64decode(os.environ["FORMUP_AGENT"]).decode());'
    'r=u.Request(c["url"]+"/agent/program",None,dict(Authorization="Bearer "+c["credential"]));'
    'h=u.HTTPSHandler(context=ssl.create_default_context(cadata=c["ca"] or None));'
    "s=u.build_opener(u.ProxyHandler(dict()),h).open(r,timeout=60).read();"
    'g=dict(__name__="agent");exec(s,g);g["install"](s,c)'
)
# Left to its defaults, os-collect-config would probe the address of a cloud's metadata.
_COLLECTOR = """[DEFAULT]
collectors = request
command = os-refresh-config

[request]
metadata_url = {url}"""


def enroll(state: ServerState, node: str, *, collector: bool, service: bool) -> str:
    """Give a node a new credential, and return the text that hands it over.

    That is a config for os-collect-config, or else a command that installs formup's agent.
    """
    if not is_host(node):
        raise InputError(f"'{node}' is not a node's name", "give the name that it has in the stack")
    if not (url := state.access.setting("url")):
        message = f"no server has run on the state {state.store.name}"
        raise InputError(message, commands=[START_SERVER])
    if collector:
        return _COLLECTOR.format(
            url=state.access.collector_url(state.access.enroll(node, "collector"))
        )
    config = {
        "url": url,
        "credential": state.access.enroll(node, "agent"),
        "ca": state.access.setting("ca"),
        "service": service,
    }
    # Unlike its arguments, the environment of a process is hidden from other users.
    packed = base64.b64encode(json.dumps(config).encode()).decode()
    return f"FORMUP_AGENT={packed} python3 -I -c {shlex.quote(_FETCH)}"
