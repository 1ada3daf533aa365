import shutil

import pytest

from tests.support.needs import need_programs
from tests.support.project import until
from tests.support.tools import IMAGE, SPIED, TRICKY, spy_on

SLEEPER = f"image: {IMAGE}, network: none, options: [--stop-timeout=0], command: sleep 1000"


def running(fleet):
    listing = fleet.sh("node1", "podman ps --format '{{.Names}} {{.ID}}'")
    return dict(map(str.split, listing.splitlines()))


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_only_what_differs_is_touched(project, equipped, engine):
    """No Docker daemon runs in a test host, so Docker's client talks to Podman's service."""
    need_programs(engine)
    fleet = equipped(1, "podman")
    calls = spy_on(fleet, "node1", shutil.which(engine))
    if engine == "docker":
        service = "podman system service --time 0 unix:///run/docker.sock"
        fleet.sh("node1", f"setsid {service} </dev/null >/dev/null 2>&1 &")
        until(lambda: fleet.sh("node1", "ls /run").count("docker.sock"))
    fleet.sh("node1", f"podman run -d --name stranger --network none {IMAGE} sleep 1000")
    project.tasks(
        f"""
        run:
          {SPIED}
          containers:
            look:
              exec: a
              start_order: 2
              command: [sh, -c, 'printf "%s|%s" "$ONE" "$TWO"']
            a:
              {{{SLEEPER}, environment: {{ONE: "{{{{ params.text }}}}", TWO: "x\\ny"}}}}
            b: {{{SLEEPER}, user: "7"}}
            c: {{{SLEEPER}}}
            first:
              {{image: {IMAGE}, network: none, one_shot: true, start_order: -1,
               volumes: ["./data:/data"], command: sh -c "echo ran >> /data/runs; echo ready"}}
          outputs: {{look: {{secret: true}}, first: {{}}}}
        """,
        fleet.head + "params: {text: {secret: true}}\noutputs: {run: '{{ tasks.run.primary }}'}",
    )
    given = ["-P", f"text={TRICKY}"]
    assert project.changed(*given) == {"run": True}
    before = running(fleet)
    assert before.keys() == {"stranger", "a", "b", "c"}
    assert project.changed(*given, "--force", "run") == {"run": False}
    outputs = {"look": f"{TRICKY}|x\ny", "first": "ready"}
    assert project.json("outputs", "--show-secrets") == {"run": outputs}

    project.edit('user: "7"', 'user: "8"')
    project.edit(f"    c: {{{SLEEPER}}}\n  ", "")
    assert project.changed(*given) == {"run": True}
    after = running(fleet)
    assert after == {"stranger": before["stranger"], "a": before["a"], "b": after["b"]}
    assert after["b"] != before["b"]

    assert project.drift() == {}
    fleet.sh("node1", "podman stop a")
    assert project.drift() == {"run": "would change a (start)"}
    project.apply(*given, "--repair")
    assert running(fleet) == after
    assert fleet.sh("node1", "cat /root/.formup/stacks/test/node1/work/data/runs") == "ran\n"
    project.run("destroy", "--yes")
    assert fleet.sh("node1", "podman ps --all --format '{{.Names}}'") == "stranger\n"
    assert "create" in calls.read_text()
    assert "6 * 7" not in calls.read_text()


def test_a_compose_file_runs_without_compose(project, equipped):
    fleet = equipped(1, "podman")
    project.write("GREETING=hello # a comment\n", "shop/.env")
    project.write("<p>one</p>", "shop/html/index.html")
    project.write(
        f"""
        x-small: &small
          image: {IMAGE}
          stop_grace_period: 0s
        services:
          check:
            <<: *small
            network_mode: service:web
            depends_on: {{web: {{condition: service_healthy}}}}
            volumes: [seen:/seen]
            environment: [GREETING, "WHO=${{WHO:-nobody}}"]
            command: sh -c 'echo $$GREETING $$WHO $$(wget -qO- 127.0.0.1) > /seen/it'
          idle:
            <<: *small
            network_mode: none
            depends_on:
              check: {{condition: service_completed_successfully}}
              web: {{condition: service_started, restart: true}}
            command: sh -c 'echo start >> /seen/starts; exec sleep 1000'
            volumes: [seen:/seen]
          web:
            <<: *small
            ports: ["8080:80"]
            volumes: ["./html:/html:ro"]
            command: sh -c "sleep 1; exec httpd -f -h /html"
            healthcheck: {{test: [CMD, wget, -qO-, 127.0.0.1], interval: 1s}}
          side:
            <<: *small
            network_mode: service:web
            command: sleep 1000
            configs: [note]
            healthcheck: {{test: [CMD, "true"]}}
          debug: {{<<: *small, profiles: [debug]}}
        volumes:
          seen:
        configs:
          note: {{content: "$GREETING there"}}
        """,
        "shop/compose.yaml",
    )
    project.tasks("run: {containers: shop/compose.yaml, inputs: {WHO: you}}", fleet.head)
    project.apply()
    seen = fleet.file("node1", "srv/containers/volumes/shop_seen/_data/it")
    assert seen.read_text() == "hello you <p>one</p>\n"
    before = running(fleet)
    assert before.keys() == {"shop-web-1", "shop-idle-1", "shop-side-1"}
    assert fleet.sh("node1", "busybox wget -qO- 127.0.0.1:8080") == "<p>one</p>"
    forms = "podman inspect --format '{{json .Config.Healthcheck.Test}}' shop-web-1 shop-side-1"
    assert fleet.sh("node1", forms) == '["CMD","wget","-qO-","127.0.0.1"]\n["CMD","true"]\n'
    assert fleet.sh("node1", "podman exec --user 7 shop-side-1 cat /note") == "hello there"

    project.write("<p>two</p>", "shop/html/index.html")
    project.apply()
    assert fleet.sh("node1", "busybox wget -qO- 127.0.0.1:8080") == "<p>two</p>"
    assert running(fleet).keys() == before.keys()
    assert running(fleet).items() & before.items() == {("shop-idle-1", before["shop-idle-1"])}
    assert seen.with_name("starts").read_text() == "start\nstart\n"
    project.run("destroy", "--yes")
    assert "shop" not in fleet.sh("node1", "podman ps --all; podman network ls")
    assert seen.exists()


def test_failures_are_named_and_take_nothing_down(project, equipped):
    fleet = equipped(1, "podman")
    fleet.sh("node1", f"podman run -d --name stranger --network none {IMAGE} sleep 1000")

    def failure(more):
        project.tasks(f"run: {{containers: {{a: {{{SLEEPER}}}, {more}}}}}", fleet.head)
        project.apply(status=1)
        return project.status()["run", "node1"]["message"]

    brief = f"image: {IMAGE}, network: none, command: sh -c 'echo boom; exit 3'"
    assert failure(f"b: {{{brief}, one_shot: true}}") == "container 'b' ended with exit code 3"
    before = running(fleet)
    assert failure(f"b: {{{brief}}}").startswith("container 'b' did not stay up (exit code 3)")
    assert "boom" in project.run("logs").stdout
    assert "is not this stack's" in failure(f"stranger: {{{SLEEPER}}}")
    project.tasks("run: {containers: {a: {image: localhost/absent}}}", fleet.head)
    assert "podman cannot pull localhost/absent" in project.apply(status=1).stderr
    project.tasks(
        f"run: {{containers: {{a: {{image: {IMAGE}, options: --nonsense}}}}}}", fleet.head
    )
    assert "podman cannot create a" in project.apply(status=1).stderr
    assert "neither in the project nor" in failure(f"b: {{{SLEEPER}, volumes: './typo:/x:ro'}}")
    assert running(fleet) == before
    project.tasks("run: {run: 'true'}", fleet.head)
    assert "would leave behind" in project.apply(status=2).stderr

    project.tasks(
        "other: {containers: {z: {image: x}}, env: {CONTAINER_ENGINE: nerdctl}}", fleet.head
    )
    told = project.apply("--remove", "run", status=1).stderr
    assert "nerdctl is not on node1; install nerdctl" in told
