"""A container's anonymous volumes, through every way in which real Podman replaces it."""

from tests.support.tools import SPIED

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
