"""What the keys of a Compose file become. tests/tools compares the reading with Compose's own."""

import pytest

from formup._model.errors import InputError
from tests.support import compose

GPU = "deploy: {resources: {reservations: {devices: [{capabilities: [gpu], %s}]}}}"
OPTIONS = [
    ("stop_grace_period: 1.5m", ["--stop-timeout=90"]),
    ("stop_grace_period: 1m500ms", ["--stop-timeout=60"]),
    ("pid: service:db, ipc: service:db", ["--pid=container:p-db-1", "--ipc=container:p-db-1"]),
    ("ports: [{host_ip: '::1', published: 80, target: 81}]", ["--publish=[::1]:80:81/tcp"]),
    ("extra_hosts: {a: ['[::1]', 192.0.2.1]}", ["--add-host=a:::1", "--add-host=a:192.0.2.1"]),
    ("devices: [/a, {source: /b, target: /c}]", ["--device=/a", "--device=/b:/c:rwm"]),
    ("runtime: runsc, memswap_limit: -1", ["--memory-swap=-1", "--runtime=runsc"]),
    (
        "mem_limit: 1g, deploy: {resources: {limits: {memory: 1.5G, cpus: '0.5', pids: 9}}}",
        ["--cpus=0.5", "--pids-limit=9", "--memory=1.5G"],
    ),
    ("deploy: {resources: {reservations: {memory: 1m, cpus: 1}}}", ["--memory-reservation=1m"]),
    ("restart: 'no', deploy: {restart_policy: {condition: any}}", ["--restart=always"]),
    (
        "deploy: {restart_policy: {condition: on-failure, max_attempts: 3, delay: 5s}}",
        ["--restart=on-failure:3"],
    ),
    ("deploy: {placement: {constraints: [a]}, mode: replicated}", []),
    ("volumes: [{type: tmpfs, target: /t, tmpfs: {size: 5MB}}]", ["--tmpfs=/t:size=5m"]),
    ("healthcheck: {test: 'a b', interval: 1d}", ["--health-cmd=a b", "--health-interval=86400s"]),
    ("build: {args: {A: $UNSET}}, x-note: $UNSET", []),
    ("depends_on: {absent: {condition: service_started, required: false}}", []),
]
EXTRAS = [
    ("healthcheck: {test: [CMD, /ok, a b, 1]}", "health_words", ["/ok", "a b", "1"]),
    ("healthcheck: {test: [CMD-SHELL, a]}", "health_words", None),
    ("healthcheck: {test: [CMD, a], disable: true}", "health_words", None),
    ("links: [db]", "restart_with", ["p-db-1"]),
    ("depends_on: {db: {condition: service_started, restart: true}}", "restart_with", ["p-db-1"]),
    ("depends_on: [db]", "restart_with", None),
    ("volumes: [{type: bind, source: a, target: /a, bind: {}}, '/b:/b', /c]", "required", None),
    (
        "volumes: [{type: bind, source: a, target: /a, bind: {create_host_path: false}}]",
        "required",
        ["./a"],
    ),
    ("pull_policy: always", "pull_after", 0),
    ("pull_policy: every_1d12h", "pull_after", 129600),
    ("pull_policy: never", "pull_after", -1),
    ("pull_policy: if_not_present", "pull_after", None),
    (
        GPU % "driver: nvidia, device_ids: ['0', '3']",
        "engine_options",
        {
            "docker": ['--gpus="device=0,3","driver=nvidia"'],
            "podman": ["--device=nvidia.com/gpu=0", "--device=nvidia.com/gpu=3"],
        },
    ),
]
REFUSED = [
    ("deploy: {resources: {limits: {disk: 1}}}", "'services.a.deploy.resources.limits.disk' is"),
    ("volumes: [{target: /a, volume: {subpath: b}}]", "'services.a.volumes.volume.subpath' is"),
    ("stop_grace_period: 90", "'services.a.stop_grace_period' lacks a part"),
    ("healthcheck: {test: [curl, x]}", "'services.a.healthcheck' lacks a part"),
    ('command: "a \'b"', "'services.a.command' lacks a part"),
    ("pull_policy: build", "asks for a build"),
    ("scale: 2, container_name: one", "cannot name several replicas"),
    ("deploy: {replicas: many}", "no number of replicas"),
    ("links: ['db:a']", "which another service has"),
    ("pid: service:absent", "'services.a.pid' names 'absent'"),
    ("depends_on: {db: {condition: healthy}}", "'services.a.depends_on.db.condition' is not known"),
    ("extends: a", "in a loop"),
    ("extends: {file: absent.yaml, service: b}", "cannot read"),
    ("extends: {file: 'https://example.org/c.yaml', service: b}", "fetches no Compose file"),
    ("user: '${A'", "does not begin a variable"),
    ("user: '${A:?say who}'", "the variable A is not set: say who"),
    ("secrets: [absent]", "not among the secrets"),
    ("volumes: [{target: /a, read_only: true}]", "needs a 'source'"),
    ("user: a, user: b", "given twice"),
]


def project(tmp_path, keys, more=None):
    text = f"name: p\nservices:\n  db: {{image: x}}\n  a: {{image: x, {keys}}}\n"
    compose.write(tmp_path, {"compose.yaml": text, **(more or {})})
    return tmp_path


def refusal(folder):
    with pytest.raises(InputError) as error:
        compose.containers(folder)
    (found,) = error.value.diagnostics
    return found


@pytest.mark.parametrize(("keys", "options"), OPTIONS)
def test_a_key_becomes_the_engines_options(tmp_path, keys, options):
    found = compose.containers(project(tmp_path, keys))["p-a-1"]["options"]
    assert [word for word in found if not word.startswith("--network")] == options


@pytest.mark.parametrize(("keys", "name", "value"), EXTRAS)
def test_a_key_tells_the_hook_how_to_go_about_it(tmp_path, keys, name, value):
    assert compose.containers(project(tmp_path, keys))["p-a-1"].get(name) == value


@pytest.mark.parametrize(("keys", "words"), REFUSED)
def test_a_key_is_refused_at_its_line(tmp_path, keys, words):
    found = refusal(project(tmp_path, keys))
    assert (found.line, words in found.message) == (4, True), found.message


def test_a_volume_with_options_is_refused_with_a_way_to_keep_them(tmp_path):
    more = {"compose.override.yml": "volumes: {v: {driver: local, driver_opts: {type: nfs}}}"}
    found = refusal(project(tmp_path, "volumes: ['v:/v']", more))
    assert ("volumes.v.driver_opts" in found.message, "external" in found.remedy) == (True, True)


def test_a_link_names_its_service_and_replicas_share_theirs(tmp_path):
    found = compose.containers(project(tmp_path, "links: ['db:store'], deploy: {replicas: 2}"))
    assert list(found) == ["p-db-1", "p-a-1", "p-a-2"]
    assert found["p-db-1"]["options"][1:] == ["--network-alias=db", "--network-alias=store"]
    assert found["p-a-2"]["options"] == ["--network=p_default", "--network-alias=a"]


@pytest.mark.parametrize(("driver", "options"), [("default", []), ("dhcp", ["--ipam-driver=dhcp"])])
def test_a_network_takes_the_driver_of_its_addresses(tmp_path, driver, options):
    more = {"compose.override.yml": f"networks: {{default: {{ipam: {{driver: {driver}}}}}}}"}
    assert compose.read(project(tmp_path, "", more)).networks == {"p_default": options}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("A=${NOBODY}", "the variable NOBODY is not set"),
        ("DB_PASSWORD=correct$horse", "the variable after a $ in DB_PASSWORD is not set"),
        ("A='horse", "is not closed"),
        ("correct horse", "does not set a variable"),
        ("A=${B horse}", "does not begin a variable"),
    ],
)
def test_a_line_of_variables_is_refused_and_not_shown(tmp_path, line, words):
    found = refusal(project(tmp_path, "env_file: a.env", {"a.env": f"# one\nB='2\n3'\n{line}\n"}))
    assert (found.line, found.place.source.line(4), words in found.message) == (4, None, True)
    assert "horse" not in str(found)


def test_a_variable_needs_a_value_only_where_a_container_gets_it(tmp_path):
    more = {".env": "PATH=$PATH:/opt\nB=${PATH:+x}", "a.env": "A=$NOBODY"}
    folder = project(tmp_path, "env_file: a.env, environment: {A: own}", more)
    assert compose.containers(folder)["p-a-1"]["environment"] == {"A": "own"}
    found = refusal(project(tmp_path, "environment: [B]"))
    assert (found.file.endswith(".env"), found.line) == (True, 1)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"compose.override.yml": "include: [compose.override.yml]"}, "includes itself"),
        ({"compose.override.yml": "services: [a]"}, "wrong form"),
        ({"compose.override.yml": "- a"}, "not a Compose file"),
        ({".env": "A=xx\n" + "A=$A$A\n" * 40}, "too long a text"),
        ({".env": "A=" + "${B:-" * 500 + "}" * 500}, "nested too deeply"),
    ],
)
def test_a_hopeless_project_is_refused(tmp_path, files, words):
    assert words in refusal(project(tmp_path, "", files)).message
