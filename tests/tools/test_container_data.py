"""A Compose project's volumes and networks, through the ways in which real Podman replaces it."""

from tests.support.tools import IMAGE, SPIED

DATABASE = """
tar -C /srv/image -c . | podman import -q -c 'ENV PATH=/bin' -c 'VOLUME /data' - localhost/data:1
mkdir /srv/spies
cat > /srv/spies/podman <<'END'
#!/bin/sh
if [ "$1" = rename ] && rm /srv/dies 2> /dev/null; then kill -9 $$; fi
exec /usr/bin/podman "$@"
END
chmod +x /srv/spies/podman
"""
COMPOSE = """
name: shop
x-small: &small
  {image: "localhost/data:1", command: sleep 999, stop_grace_period: 0s, network_mode: none}
services:
  db: {<<: *small, volumes: [/logs], environment: {LEVEL: info}, deploy: {replicas: 2}}
  side: {<<: *small, pid: "service:db", volumes_from: [db]}
"""


def test_data_stays_with_its_service(project, equipped):
    fleet = equipped(1, "podman")
    fleet.sh("node1", DATABASE)
    project.write(COMPOSE, "compose.yaml")
    project.tasks(f"app: {{containers: compose.yaml, {SPIED}}}", fleet.head)

    def volumes():
        template = "{{.Name}} {{range .Mounts}}{{.Destination}}={{.Name}} {{end}}"
        lines = fleet.sh("node1", f"podman inspect --format '{template}' $(podman ps -aq)")
        return {name: set(mounts) for name, *mounts in map(str.split, lines.splitlines())}

    project.apply()
    first = volumes()
    assert [len(first[f"shop-{name}"]) for name in ("db-1", "db-2", "side-1")] == [2, 2, 2]

    # The client is killed when the old containers are gone, and the new one has no name yet.
    fleet.sh("node1", "touch /srv/dies")
    project.edit("info}, deploy: {replicas: 2}", "debug}", "compose.yaml")
    project.apply(status=1)
    assert list(volumes()) == ["shop-db-1-formup-new"]
    project.run("rollback", "--yes")
    assert volumes() == first

    project.write(COMPOSE.replace("db", "store").replace("info", "debug"), "compose.yaml")
    assert "rename one container and change nothing else" in project.apply(status=1).stderr
    project.edit("debug", "info", "compose.yaml")
    project.apply()
    assert volumes() == {name.replace("db", "store"): each for name, each in first.items()}


EDGE = f"""
name: shop
x-small: &small {{image: "{IMAGE}", stop_grace_period: 0s}}
services:
  proxy:
    <<: *small
    command: sleep 999
    volumes:
      - ./tls/acme.json:/acme.json
      - ./plugins:/plugins:ro
      - rows:/rows
      - {{type: bind, source: /srv/disk, target: /disk, bind: {{create_host_path: false}}}}
  seed: {{<<: *small, command: "true", network_mode: none}}
volumes: {{rows: {{external: true, name: old_rows}}}}
networks: {{default: {{ipam: {{config: [subnet: 10.77.1.0/24]}}}}}}
"""


def test_volumes_and_networks_are_what_the_file_says(project, equipped):
    fleet = equipped(1, "podman")
    project.write(EDGE, "compose.yaml")
    project.write("", "plugins/.gitkeep")
    project.write("", "tls/acme.json")
    (project.path / "tls/acme.json").chmod(0o600)
    project.tasks("app: {containers: compose.yaml}", fleet.head)
    assert "'podman volume create old_rows'" in project.apply(status=1).stderr
    fleet.sh("node1", "podman volume create old_rows")
    assert "mounts /srv/disk with 'create_host_path: false'" in project.apply(status=1).stderr
    fleet.sh("node1", "mkdir /srv/disk")
    project.apply()
    script = "stat -c %F,%a /acme.json; echo kept > /acme.json"
    assert fleet.sh("node1", f"podman exec shop-proxy-1 sh -c '{script}'") == (
        "regular empty file,600\n"
    )

    project.edit("10.77.1.", "10.77.2.", "compose.yaml")
    fleet.sh("node1", f"podman create --name stranger --network shop_default {IMAGE} true")
    assert "the container 'stranger' is on it" in project.apply(status=1).stderr
    assert "10.77.1." in fleet.sh("node1", "podman rm stranger; podman exec shop-proxy-1 ip a")
    project.apply()
    seen = fleet.sh("node1", "podman exec shop-proxy-1 sh -c 'cat /acme.json; ip a'")
    assert (seen.split()[0], "10.77.2." in seen) == ("kept", True)
