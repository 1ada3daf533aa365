"""One secret of each kind is planted, and looked for wherever formup leaves or shows anything."""

import re

from tests.support.project import until

INVENTORY = """
[app]
node1
[app:vars]
db_password=planted-inventory
queue=amqp://shop:planted-url@queue/
"""
HEAD = """
name: test
params:
  declared: {secret: true, default: planted-declared}
  api_token: {}
  tls: {file: tls.pem}
  password_file: /etc/shown
secret_data: {licence: true, public_token: false}
roles:
  app: {services: [store], data: {root_password: planted-role, licence: planted-licence}}
nodes:
  node1: {data: {deep: {secret: planted-node}, public_token: shown-token}}
outputs: {all: "{{ roles.app.primary.data }} {{ params.api_token }}"}
"""
TASKS = """
config:
  files: {/srv/conf: {content: "{{ node.data | tojson(1) }}\\n{{ params | tojson(1) }}"}}
use:
  inputs: {data: "{{ node.data }}", params: "{{ params }}", pem: "{{ params.tls }}"}
  env: {PGPASSWORD: planted-literal}
  outputs: {token: {secret: true}}
  run: |
    echo "$data $params $pem $PGPASSWORD pg://me:planted-script@db"
    printf 'plant%s' ed-output | tee "$FORMUP_OUTPUTS/token"
    echo started >> RECORD; GATE
    test -e RECORD.ok
  teardown: echo "$data" pg://me:planted-teardown@db
"""
PEM = "-----BEGIN {0}-----\nplanted+key+body\n-----END {0}-----\n".format("PRIVATE KEY")
TOOLS = """
states: {env: {PATH: "TOOLS:/bin"}, salt: {states: [app], pillar: pillar}}
composed: {env: {PATH: "TOOLS:/bin", CONTAINER_ENGINE: docker}, containers: compose.yaml}
"""


def everything_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def planted(text):
    return set(re.findall(r"planted[-+]\w+", text))


def test_no_kind_of_secret_is_in_any_output_report_state_process_or_node(project, hosts):
    def said(*words, status=0):
        result = project.run(*words, status=status)
        return result.stdout + result.stderr

    fleet = hosts(1)
    project.write(INVENTORY, "hosts.ini")
    project.write(PEM, "tls.pem")
    project.write("api_token: planted-parameter", "values.yaml")
    project.write("data: {store: {access_key: planted-service}}", "services/store.yaml")
    project.tasks(TASKS, HEAD)
    controller = project.start("apply", "--yes", "-v", "--nodes", "hosts.ini", "-e", "values.yaml")
    until(lambda: project.record() or controller.poll())
    seen = fleet.processes("node1")
    project.open_gate()
    assert controller.wait() == 1
    seen += controller.output() + said("status") + said("logs")
    for name in ("run.html", "run.xml", "run.md"):
        seen += said("report", "--out", name) + (project.path / name).read_text()
    project.record_file.with_suffix(".ok").touch()
    seen += said("apply", "--yes", "--json") + said("run", "*", "--", "cat /srv/conf")

    for name in ("formup.yaml", "hosts.ini", "services/store.yaml"):
        project.edit("planted-", "planted-new", name)
    seen += said("plan", "-v", "--markdown") + said("why", "use") + said("nodes", "--json")
    seen += said("plan", "--json", "--out", "plan.json", "-P", "api_token=planted-given")
    seen += (project.path / "plan.json").read_text() + said("outputs")
    project.edit("  use:", "  other:")
    seen += said("apply", "--yes", "-P", "api_token=planted-given", status=2)
    assert "--remove use" in seen
    said("state", "export", "--name", "test", "--out", "export")
    seen += (project.path / "export").read_bytes().decode(errors="replace")
    seen += everything_in(project.path / ".formup") + everything_in(fleet.file("node1", "root"))

    assert planted(seen) == set()
    assert "shown-token" in seen
    assert "/etc/shown" in seen
    assert "planted-inventory" in fleet.file("node1", "srv/conf").read_text()
    assert fleet.file("node1", "srv/conf").stat().st_mode & 0o077 == 0


def test_nor_is_one_of_a_pillar_or_a_dot_env(project, hosts):
    """Stand-ins for Salt and Docker print the pillar, and fail."""
    fleet = hosts(1)
    for name in ("salt-call", "docker"):
        script = "#!/bin/sh\nfind /root/.formup -name db.sls -exec cat {} + >&2; exit 1\n"
        (fleet.shared / name).write_text(script)
        (fleet.shared / name).chmod(0o755)
    project.write("x: test.nop", "salt/app.sls")
    project.write("base: {'*': [db]}", "pillar/top.sls")
    project.write("db: {user: shown-user, password: planted-pillar}", "pillar/db.sls")
    project.write("DB_PASSWORD=planted-env\nTAG=1", ".env")
    service = "services: {a: {image: 'localhost/x:${TAG}', %s: ['DSN=me/${DB_PASSWORD}']}}"
    project.write(service % "command", "compose.yaml")
    project.tasks(TOOLS.replace("TOOLS", str(fleet.shared)), fleet.head)
    assert "would show on a command line" in project.run("check", status=2).stderr
    project.write(service % "environment", "compose.yaml")
    seen = project.apply(status=1).stderr
    project.edit("  states:", "  # states:")
    seen += project.apply(status=1).stderr + project.run("logs").stdout
    project.edit("TAG=1", "TAG=2", ".env")
    seen += project.run("plan", "-v").stdout + everything_in(project.path / ".formup")
    assert planted(seen) == set()
    assert "shown-user" in seen
    assert "+image: localhost/x:2" in seen
