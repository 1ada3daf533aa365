"""Real Kubernetes on whole machines, through its life, under clients that never stop."""

import base64
import contextlib
import http.client
import json
import os
import signal
import ssl
import subprocess
import threading
import time

import pytest
import yaml

from tests.support.kubernetes import IMAGE, kubectl, pack_image, pack_release
from tests.support.project import until
from tests.support.rehearsal import rehearse

API, NODE_PORT = "192.0.2.100", 30080
# Each pod answers with its node's name. It serves on for a moment after it has left the service.
WEB = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: 2
  selector: {{matchLabels: &labels {{app: web}}}}
  template:
    metadata: {{labels: *labels}}
    spec:
      terminationGracePeriodSeconds: 5
      topologySpreadConstraints:
        - {{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{matchLabels: *labels}}}}
      containers:
        - name: web
          image: {IMAGE}
          args: [sh, -c, "echo $NODE > /index.html; exec busybox httpd -f -h /"]
          env: [{{name: NODE, valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}}}]
          readinessProbe: {{httpGet: {{port: 80}}, periodSeconds: 1, timeoutSeconds: 10}}
          lifecycle: {{preStop: {{sleep: {{seconds: 4}}}}}}
---
apiVersion: v1
kind: Service
metadata: {{name: web}}
spec: {{type: NodePort, selector: {{app: web}}, ports: [{{port: 80, nodePort: {NODE_PORT}}}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: web}}
spec: {{minAvailable: 1, selector: {{matchLabels: {{app: web}}}}}}
"""  # noqa: E501

pytestmark = pytest.mark.timeout(1500)


class Cluster:
    def __init__(self, project, fleet, folder):
        self.project, self.fleet, self.folder = project, fleet, folder
        self.url = fleet.serve(folder)
        pack_image(fleet.shared / "image.tar")
        project.run("init", "--example", "kubernetes")

    def release(self, minor):
        """Return the options that ask for a release."""
        version, sha256 = pack_release(minor, self.folder)
        values = {"version": version, "sha256": sha256, "url": f"{self.url}/{minor}.tar"}
        values |= {"nested": "true", "containerd.pause_image": IMAGE}
        return [word for name, value in values.items() for word in ("-P", f"{name}={value}")]

    def timed(self, what, *options):
        """Apply, and print how long that has taken, for the example's README."""
        began = time.monotonic()
        said = self.project.apply(*options).stdout
        print(f"{what}: {time.monotonic() - began:.1f} s")
        return said

    def give_image(self, *workers):
        for name in workers:
            self.fleet.sh(name, f"ctr -n k8s.io images import {self.fleet.shared}/image.tar")

    def kubectl(self, *words, text=None):
        argv = [kubectl("1.34"), "--kubeconfig", self.folder / "kubeconfig", *words]
        with self.fleet.on_network():
            env = {"HOME": str(self.folder)}
            return subprocess.check_output(argv, input=text, env=env, text=True)

    def nodes(self):
        """Return the release of each worker, or `drained`."""
        return {
            each["metadata"]["name"]: (
                "drained"
                if each["spec"].get("unschedulable")
                else each["status"]["nodeInfo"]["kubeletVersion"][1:5]
            )
            for each in json.loads(self.kubectl("get", "nodes", "-o", "json"))["items"]
        }

    def pods(self):
        """Return the name of a running pod on each node that has one."""
        pods = json.loads(self.kubectl("get", "pods", "-o", "json"))["items"]
        running = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in running}

    def tls(self):
        """Return what a client of the API needs, from the kubeconfig."""
        config = yaml.safe_load((self.folder / "kubeconfig").read_text())
        ca = config["clusters"][0]["cluster"]["certificate-authority-data"]
        context = ssl.create_default_context(cadata=base64.b64decode(ca).decode())
        pem = self.folder / "client.pem"
        pem.write_bytes(b"\n".join(map(base64.b64decode, config["users"][0]["user"].values())))
        context.load_cert_chain(pem)
        return context

    @contextlib.contextmanager
    def under_load(self, *workers):
        """Keep asking the API, and the deployment through these workers. No request may fail."""
        answers, done, tls = [], threading.Event(), self.tls()

        def ask(connection, path):
            try:
                with contextlib.closing(connection):
                    connection.request("GET", path)
                    return connection.getresponse().status
            except (OSError, http.client.HTTPException) as error:
                return f"{time.strftime('%X')} {connection.host}: {error!r}"

        def loop():
            while not done.wait(0.1):
                api = http.client.HTTPSConnection(API, 6443, timeout=30, context=tls)
                answers.append(ask(api, "/api/v1/namespaces/default/pods"))
                for name in workers:
                    address = self.fleet.hosts[name].address
                    answers.append(ask(http.client.HTTPConnection(address, NODE_PORT, 30), "/"))

        client = threading.Thread(target=loop)
        with self.fleet.on_network():
            client.start()
        try:
            yield
        finally:
            done.set()
            client.join()
        assert set(answers) == {200}
        print(f"{len(answers)} requests, and none has failed")


def test_it_serves_through_an_upgrade_a_kill_and_a_change_of_workers(project, machines, tmp_path):
    cluster = Cluster(project, machines(6, "kubernetes"), tmp_path)
    come_up(cluster)
    with cluster.under_load("node4", "node5"):
        upgrade_and_be_killed(cluster)
    with cluster.under_load("node5"):
        exchange_a_worker(cluster)
    project.run("destroy", "--yes")
    left = "".join(map(cluster.fleet.processes, cluster.fleet.hosts))
    assert not [program for program in ("/kube", "busybox", "etcd") if program in left]


def test_it_is_rehearsed_from_an_image(project, machines, tmp_path):
    cluster = Cluster(project, fleet := machines(0, "kubernetes"), tmp_path)
    # `--online` leads no further than to the server of the archives.
    project.command = ["nsenter", f"--net={fleet.network}", *project.command]
    changed = rehearse(project, "--online", "--image", fleet.image, *cluster.release("1.34"))
    assert "/etc/cni/net.d/10-pods.conflist" in changed["node5"]


def come_up(cluster):
    project = cluster.project
    cluster.timed("first apply", *cluster.release("1.33"))
    assert "Nothing to do" in cluster.timed("idle apply")
    config = project.run("outputs", "kubeconfig", "--show-secrets").stdout
    (cluster.folder / "kubeconfig").write_text(config)
    assert cluster.nodes() == {"node4": "1.33", "node5": "1.33"}

    cluster.give_image("node4", "node5")
    cluster.kubectl("apply", "-f", "-", text=WEB)
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout", "5m")
    service = cluster.kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
    ask = ("exec", cluster.pods()["node4"], "--", "/bin/busybox", "wget", "-qO-", service)
    until(lambda: cluster.kubectl(*ask) == "node5\n")


def upgrade_and_be_killed(cluster):
    project, newer = cluster.project, cluster.release("1.34")
    began = time.monotonic()
    run = project.start("apply", "--yes", *newer)
    until(lambda: "kubelet.upgrade.drain on node4" in run.output() or run.poll() is not None, 900)
    until(lambda: cluster.nodes()["node4"] == "drained")
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert cluster.nodes()["node5"] == "1.33"
    for name in ("node1", "node2", "node3"):
        assert "/opt/kubernetes/1.33" not in cluster.fleet.processes(name)

    project.apply()
    print(f"upgrade: {time.monotonic() - began:.1f} s")
    assert cluster.nodes() == {"node4": "1.34", "node5": "1.34"}
    assert project.plan() == {}
    assert "1.33" not in cluster.fleet.sh("node4", "ls /opt/kubernetes")
    refusal = project.apply(*cluster.release("1.33"), status=1)
    assert "This cluster runs 1.34" in refusal.stdout + refusal.stderr
    project.apply(*newer)


def exchange_a_worker(cluster):
    project = cluster.project
    project.edit('"node[4:5]"', '"node[4:6]"')
    project.edit("  node5: {", "  node6: {address: 192.0.2.16}\n  node5: {")
    ran = project.changed()
    assert not [task for task in ran if task.startswith("apiserver.")]
    cluster.give_image("node6")
    assert "node4" in cluster.pods()

    project.edit('"node[4:6]"', '"node[5:6]"')
    project.edit("  node4: {address: 192.0.2.14}\n", "")
    project.apply()
    assert cluster.nodes() == {"node5": "1.34", "node6": "1.34"}
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout", "5m")
    assert "node4" not in cluster.pods()
