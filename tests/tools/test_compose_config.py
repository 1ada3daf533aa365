"""formup's reading of Compose files, beside that of the real `docker-compose config`."""

import json
import os
import random

import pytest

from formup._actions.containers.compose.normal import split
from tests.support import compose

ROUNDS = int(os.environ.get("FORMUP_TEST_COMPOSE_ROUNDS", "12"))
INPUTS = {"GIVEN": "from inputs", "BLANK": "", "DOLLAR": "a$B${C}"}
NAMES = ["A", "B", "C", "GIVEN", "BLANK", "DOLLAR"]
PIECES = [
    *("x", "é", " ", "\t", "=", ":", "-", "$$", "$ ", "$1", "{x}"),
    *("\\t", "\\\\", "\\$ ", "\\q", "\\c", "\\0101", "\\09", '\\"', "\\'"),
]


def random_text(rng, depth=0):
    def piece():
        name, kind = rng.choice(NAMES), rng.random()
        if kind < 0.15:
            return rng.choice([f"${name} ", f"${{{name}}}"])
        if kind < 0.35 and depth < 3:
            operator = rng.choice([":-", "-", ":+", "+"])
            return f"${{{rng.choice([name, 'UNSET'])}{operator}{random_text(rng, depth + 1)}}}"
        # These would cut a default short, and Compose would refuse the whole project.
        return rng.choice(PIECES if depth else [*PIECES, "#", " #", "\\n", "{}"])

    return "".join(piece() for _ in range(rng.randrange(4)))


def random_env_file(rng):
    lines = ["A=a", "B=", "C='c c'", "JSON=${A:-{}} ${UNSET:-{}}"]
    for _ in range(rng.randrange(1, 12)):
        name = rng.choice([*NAMES, "D", "e.f-g", "export", "1st", "h[0]"])
        start = rng.choice(["", "", "", "  ", "export ", "export\t"]) + name
        quote = rng.choice(["", "", "'", '"'])
        more = rng.choice(["", "", "", "\nsecond line"]) if quote else ""
        value = f"{quote}{random_text(rng)}{more}{quote}{rng.choice(['', '', ' # why', '  '])}"
        sign = rng.choice(["=", "=", "=", " = ", ": ", ":"])
        lines.append(rng.choice([f"{start}{sign}{value}"] * 8 + [start, "", f"# {name}='"]))
    end = rng.choice(["\n", "\r\n"])
    return (rng.choice(["", "\N{BOM}"]) + end.join(lines) + end).encode()


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_env_files_give_the_variables_that_compose_finds(tmp_path, seed):
    rng = random.Random(seed)
    files = {".env": random_env_file(rng)}
    services = {}
    for number in range(25):
        own = [f"{number}-first.env", f"{number}-second.env"]
        files |= {name: random_env_file(rng) for name in own}
        given = [f"TEXT={random_text(rng)}", *rng.sample([*NAMES, "D", "D=own", "C=own"], 3)]
        services[f"s{number}"] = {"image": "x", "env_file": own, "environment": given}
    compose.write(
        tmp_path, files | {"compose.yaml": json.dumps({"name": "p", "services": services})}
    )
    theirs, said = compose.config(tmp_path, INPUTS)
    assert not said
    ours = compose.containers(tmp_path, INPUTS)
    for name, service in theirs["services"].items():
        expected = {k: v for k, v in service["environment"].items() if k and v is not None}
        assert ours[f"p-{name}-1"]["environment"] == expected, name


def test_unquoted_values_and_commands_come_out_as_in_compose(tmp_path):
    values = [
        *("1.10", "1.0", "010", "089", "0o17", "0x1F", "0b11", "1_000", "+1", "-0", ".5", "1e3"),
        *("1e21", "1000000.0", "0.00001", "3.14", "007", "12345678901234567890123", "2020-01-01"),
        *("2020-1-2", "2020-13-01", "2020-01-01T10:00:00Z", "22:22", "yes", "True", "1.2.3", "_1"),
    ]
    rng = random.Random(0)
    pieces = [
        *"ab2 ",
        " ",
        "\n",
        "'a \\n'",
        '"b\\n\\" \\q"',
        "\\ ",
        "\\t",
        "''",
        "#",
        "`a b`",
        "$(a b)",
    ]
    commands = ["".join(rng.choices(pieces, k=7)) for _ in range(150)]
    commands += ["a && b", "a 2> b", "a b2>c", "a b;c", "a | b", "a '&&' b"]
    lines = ["services:", "  a:", "    image: x", "    environment:"]
    lines += [f"      V{number}: {value}" for number, value in enumerate(values)]
    for number, text in enumerate(commands):
        lines.append(f"  c{number}: {{image: x, command: {json.dumps(text.replace('$', '$$'))}}}")
    compose.write(tmp_path / "p", {"compose.yaml": "\n".join(lines)})
    theirs = compose.config(tmp_path / "p")[0]["services"]
    ours = compose.containers(tmp_path / "p")
    assert ours["p-a-1"]["environment"] == theirs["a"]["environment"]
    for number, text in enumerate(commands):
        assert ours[f"p-c{number}-1"]["command"] == (theirs[f"c{number}"]["command"] or []), text
    with pytest.raises(ValueError, match="open"):
        split("a 'open")


OVERRIDDEN = {
    "compose.yaml": """
        name: first
        services:
          web:
            image: web:1
            command: [serve, --old]
            environment: {KEPT: 1, CHANGED: old, DROPPED: x}
            labels: [a=1, b=2]
            ports: ["80:8080", "443:8443", {target: 53, published: "53", protocol: udp}]
            volumes: ["data:/data", "./conf:/conf:ro", /cache]
            cap_add: [NET_ADMIN]
            dns: 192.0.2.1
            depends_on: {db: {condition: service_healthy}}
            logging: {driver: syslog, options: {tag: web}}
            networks: [front]
          db:
            image: db:1
            ports: ["5432:5432"]
            environment: [A=1]
            healthcheck: {test: [CMD, old], interval: 5s}
            logging: {driver: local, options: {max-size: 1m}}
            networks: {front: {aliases: [one]}}
          gone: {image: x}
        volumes: {data: {}, other: {}}
        networks: {front: {}}
        """,
    "compose.override.yaml": """
        name: Second_${SUFFIX:-x}
        services:
          web:
            command: serve --new
            environment: {CHANGED: new, DROPPED: !reset null, NAME: $COMPOSE_PROJECT_NAME}
            labels: {b: 3}
            ports: [{target: 8080, published: "80"}, "53:53/udp", "[::1]:81:81", "::1:82:82"]
            volumes: [{type: volume, source: other, target: /data}]
            cap_add: [NET_ADMIN, SYS_TIME]
            dns: [192.0.2.2]
            logging: {driver: local}
          db:
            image: db:2
            ports: !reset []
            environment: !override {B: 2}
            healthcheck: {test: [CMD, new, a b]}
            logging: {options: {max-file: "2"}}
            networks: {front: {aliases: [two]}}
          gone: !reset null
          extra: {image: x, profiles: [tools], cpuset: "0"}
        """,
}
EXTENDED = {
    ".env": "TAG=7\nCOMPOSE_PROFILES=a, b\n",
    "compose.yaml": """
        services:
          web:
            extends: {file: lib/base.yaml, service: app}
            environment: [OWN=1]
            ports: !override ["81:81"]
          worker: {extends: web, command: work, volumes: ["./own:/logs"], profiles: [b]}
        """,
    "lib/base.yaml": """
        services:
          app:
            extends: {file: deeper/root.yaml, service: root}
            env_file: app.env
            ports: ["80:80"]
            volumes: ["./logs:/logs", "../up:/up", {type: bind, source: plain, target: /plain}]
          unused: {image: "${NEVER_SET:-x}", blkio_config: {weight: 10}}
        """,
    "lib/app.env": "FROM_FILE=${TAG}-${OWN}\n",
    "lib/deeper/root.yaml": "services: {root: {image: 'app:${TAG}', volumes: ['.:/root']}}",
}
INCLUDED = {
    ".env": "SHARED=outer\n",
    "compose.yaml": """
        include:
          - db/compose.yaml
          - {path: [cache/a.yaml, cache/b.yaml], project_directory: home, env_file: cache/vars}
        services:
          web: {image: web, links: [db], configs: [motd], secrets: [{source: key, target: k}]}
          db: {labels: {added: here}}
        configs:
          motd: {content: "hello $SHARED, it costs $$5"}
        """,
    "db/.env": "SHARED=inner\nTAG=16\n",
    "db/compose.yaml": """
        name: passed-over
        services:
          db:
            image: db:${TAG}
            environment: [TAG, "WHO=$SHARED"]
            env_file: [{path: raw.env, format: raw}, {path: absent.env, required: false}]
            volumes: ["./init:/init", "rows:/rows"]
        volumes: {rows: {}}
        secrets: {key: {file: key.txt}}
        """,
    "db/raw.env": 'RAW="$a" # b\n',
    "cache/vars": "SIZE=5\n",
    "cache/a.yaml": "services: {cache: {image: cache, volumes: ['./dump:/dump']}}",
    "cache/b.yaml": "services: {cache: {command: '--size ${SIZE}'}}",
    "home/.keep": "",
}
LISTED = {
    ".env": "COMPOSE_FILE=compose.yaml:prod.yaml\nCOMPOSE_PROJECT_NAME=named\n",
    "compose.yaml": "services: {a: {image: base, deploy: {replicas: 2}}}",
    "prod.yaml": "services: {a: {image: prod}}",
    "compose.override.yaml": "services: {a: {image: dev}}",
}


def as_formup_gives(service, project):
    """Return a service of Compose's output in the words that the hook gets."""
    words = [f"--label={name}={value}" for name, value in service.get("labels", {}).items()]
    words += [f"--cap-add={name}" for name in service.get("cap_add", ())]
    words += [f"--dns={address}" for address in service.get("dns", ())]
    if logging := service.get("logging"):
        words += [f"--log-opt={name}={value}" for name, value in logging.get("options", {}).items()]
        words.append(f"--log-driver={logging['driver']}")
    for port in service.get("ports", ()):
        address = f"[{port['host_ip']}]:" if "host_ip" in port else ""
        words.append(f"--publish={address}{port['published']}:{port['target']}/{port['protocol']}")
    for name, own in service["networks"].items():
        words += [f"--network={project['networks'][name]['name']}"]
        words += [f"--network-alias={alias}" for alias in (own or {}).get("aliases", ())]
    mounts = {}
    for volume in service.get("volumes", ()):
        source = volume.get("source", "")
        mounts[volume["target"]] = project.get("volumes", {}).get(source, {"name": source})["name"]
    for secret in service.get("secrets", ()):
        mounts[f"/run/secrets/{secret['target']}"] = project["secrets"][secret["source"]]["file"]
    return {
        "image": service["image"],
        "command": service["command"] or [],
        "environment": service.get("environment", {}),
        "health_words": service.get("healthcheck", {}).get("test", [])[1:],
        "files": {
            f"/{each['source']}": project["configs"][each["source"]]["content"]
            for each in service.get("configs", ())
        },
        "options": sorted(words),
        "volumes": mounts,
    }


def comparable(spec, folder):
    own_alias = f"--network-alias={spec['service'].split()[1]}"
    words = [w for w in spec["options"] if w != own_alias and not w.startswith("--health")]
    mounts = {}
    for volume in spec["volumes"]:
        source, target = volume["source"], volume["rest"].partition(":")[0]
        source = os.path.normpath(folder / source) if source.startswith(".") else source
        mounts[target or source] = source if target else ""
    return {
        **{key: spec[key] for key in ("image", "command", "environment")},
        "health_words": spec.get("health_words", []),
        "files": spec.get("files", {}),
        "options": sorted(w + "/tcp" if "--publish" in w and "/" not in w else w for w in words),
        "volumes": mounts,
    }


@pytest.mark.parametrize(
    "files",
    [OVERRIDDEN, EXTENDED, INCLUDED, LISTED],
    ids=["override", "extends", "include", "listed"],
)
def test_several_files_are_joined_as_compose_joins_them(tmp_path, files):
    folder = tmp_path / "My.Shop"
    compose.write(folder, files)
    theirs, said = compose.config(folder)
    assert theirs, said
    expected = {
        f"{theirs['name']}-{name}-{number + 1}": as_formup_gives(service, theirs)
        for name, service in theirs["services"].items()
        for number in range(service.get("deploy", {}).get("replicas", 1))
    }
    found = compose.containers(folder)
    assert {name: comparable(spec, folder) for name, spec in found.items()} == expected
