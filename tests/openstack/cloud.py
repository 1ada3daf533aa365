"""The OpenStack example on test machines, and clients for it."""

import contextlib
import json
import ssl
import threading
import time
import urllib.request

from tests.support.project import until

ADDRESS = "192.0.2.100"
CONTROLLERS = ("node1", "node2", "node3")
CLIENT = "node2"  # Like every node of Keystone, it has the client and the administrator's password.
CHEAP = "identity: {password_hash_rounds: 4}"
READS = (
    "13000/v3/projects",
    "13292/v2/images",
    "13778/resource_providers",
    "13696/v2.0/networks",
    "13774/v2.1/servers/detail",
)


def shrink(project, controller, computes):
    """Give a copy of the example one controller, as its README says to, and other computes."""
    project.edit('"node[1:3]"', controller)
    project.edit('"node[4:5]"', computes)
    for service in ("galera", "rabbitmq"):
        project.edit("window: quorum", "window: 1", f"services/{service}.yaml")


class Load(threading.Thread):
    """Logs in, reads from every API and writes to one, again and again. It repeats no request."""

    def __init__(self, authority, password):
        super().__init__(daemon=True)
        context = ssl.create_default_context(cadata=authority)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        self._password = password
        self.answers, self.failures = 0, []
        self.done = threading.Event()

    def run(self):
        user = {"name": "admin", "domain": {"id": "default"}}
        identity = {
            "methods": ["password"],
            "password": {"user": user | {"password": self._password}},
        }
        login = {"auth": {"identity": identity, "scope": {"project": user}}}
        while not self.done.is_set():
            if headers := self._ask("13000/v3/auth/tokens", "", login):
                token = headers["X-Subject-Token"]
                for path in READS * 3:
                    self._ask(path, token)
                self._ask("13292/v2/images", token, {"name": "load"})

    def _ask(self, path, token, body=None):
        self.done.wait(0.3)
        request = urllib.request.Request(
            f"https://{ADDRESS}:{path}",
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json", "X-Auth-Token": token},
        )
        try:
            with self._opener.open(request, timeout=120) as reply:
                reply.read()
        except OSError as error:
            self.failures.append(f"{time.strftime('%X')} {path}: {error}")
            return None
        self.answers += 1
        return reply.headers


class Cloud:
    """The example in a project of its own."""

    def __init__(self, project, fleet):
        self.project, self.fleet = project, fleet

    def openstack(self, words):
        """Run the real client, and return the lines that it prints."""
        # With --wait, the client would wait for ever for a server that is stuck.
        client = "HOME=/root OS_COMPUTE_API_VERSION=2.74 timeout 10m openstack --os-cloud openstack"
        return self.fleet.sh(CLIENT, f"{client} {words}").splitlines()

    def password(self):
        """Return the administrator's password."""
        clouds = self.project.json("outputs", "--show-secrets")["clouds"]
        return clouds["clouds"]["openstack"]["auth"]["password"]

    def sql(self, node, query):
        """Return the words of a member's answer."""
        return self.fleet.sh(node, f'mariadb -Ne "{query}"').split()

    def galera(self, name):
        """Return the values that a status variable of Galera has on the controllers."""
        return {self.sql(node, f"SHOW STATUS LIKE 'wsrep_{name}'")[1] for node in CONTROLLERS}

    def apply(self, what, *arguments):
        """Apply, print how long that took, and return the units that ran, in their order."""
        began = time.monotonic()
        events = map(json.loads, self.project.apply("--json", *arguments).stdout.splitlines())
        print(f"{what}: {time.monotonic() - began:.0f} s")
        return [(e["task"], e["node"]) for e in events if e.get("event") == "unit_finished"]

    @contextlib.contextmanager
    def under_load(self):
        """Run the block while requests come in, and see that none fails."""
        load = Load(self.project.json("outputs")["authority"], self.password())
        with self.fleet.on_network():
            load.start()
        try:
            until(lambda: load.answers or load.failures)
            yield
            count = load.answers
            until(lambda: load.answers > count + len(READS) or load.failures, 300)
        finally:
            load.done.set()
            load.join()
            print(f"{load.answers} requests were answered, and {len(load.failures)} failed")
        assert load.failures == []
