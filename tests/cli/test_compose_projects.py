"""A Compose project from one run to the next. A script stands in for Docker, and starts nothing."""

import pytest

from tests.support import stored
from tests.support.project import LOCAL

ONE = LOCAL.replace("local: 2", "local: 1")
DOCKER = """#!/bin/sh
case "$1 $2" in
    "image inspect") case "$*" in *formup-health*) exit 1 ;; esac; cat "$0.image" ;;
    cp*) test ! -e "$0.without-shell" ;;
    commit*) echo "$@" >> RECORD ;;
    "container inspect") echo '[{"Id": "1", "Name": "x", "State": {"Status": "running"}}]' ;;
    pull*) echo "$@" >> RECORD; echo sha256:1 linux arm64 > "$0.image" ;;
    create*)
        echo "$@" >> RECORD
        for word; do case $word in --env-file=*) cat "${word#*=}" >> RECORD ;; esac; done ;;
esac
"""
SHOP = "services: {db: {image: x, volumes: ['rows:/rows']}}\nvolumes: {rows: {}}\n"


@pytest.fixture(autouse=True)
def docker(project):
    project.write(DOCKER, "bin/docker")
    project.write("sha256:1 linux amd64", "bin/docker.image")
    (project.path / "bin/docker").chmod(0o755)
    project.env["PATH"] = f"{project.path}/bin:{project.env['PATH']}"


def volumes(project):
    words = " ".join(project.take_record()).split()
    return {word.removeprefix("--volume=") for word in words if word.startswith("--volume=")}


def test_a_project_keeps_its_name_when_its_folder_or_its_task_gets_another(project):
    project.write(SHOP, "shop/compose.yaml")
    project.tasks("app: {containers: shop/compose.yaml}", ONE)
    project.apply()
    assert volumes(project) == {"shop_rows:/rows"}

    (project.path / "shop").rename(project.path / "store")
    project.edit("shop/", "store/")
    assert project.changed() == {}
    project.edit("  app: {containers", "  web: {containers")
    project.edit("local: 1", "local: 2")
    project.apply()
    assert (len(project.record()), volumes(project)) == (1, {"shop_rows:/rows"})

    project.write(f"name: other\n{SHOP}", "store/compose.yaml")
    project.apply()
    assert volumes(project) == {"other_rows:/rows"}
    project.run("rollback", "--yes", "--to", "3")
    assert volumes(project) == {"shop_rows:/rows"}

    project.write(SHOP, "store/compose.yaml")
    project.write(SHOP, "shop/compose.yaml")
    project.edit("  web:", "  new: {containers: shop/compose.yaml}\n  web:")
    assert "this project would be 'shop'" in project.apply(status=2).stderr


def test_two_projects_do_not_write_to_one_path_that_compose_keeps_apart(project):
    for name in ("shop", "blog"):
        project.write("services: {db: {image: x, volumes: [./data/:/a]}}", f"{name}/compose.yaml")
    project.tasks("a: {containers: shop/compose.yaml}\nb: {containers: blog/compose.yaml}", ONE)
    refused = project.run("check", status=2).stderr
    assert "blog/compose.yaml:1: error: task 'a' has a container that writes to" in refused
    for name in ("shop", "blog"):
        project.edit("./data/", "../data", f"{name}/compose.yaml")
    project.run("check")


def test_listed_files_are_the_only_ones_and_mistakes_wait_for_no_input(project):
    project.write("services: {a: {image: 'x:$TAG'}}", "compose.yaml")
    project.write("services:\n  a: {blkio_config: {}}", "compose.override.yaml")
    project.write("services: {a: {platform: linux/aarch64, configs: [c]}}", "prod.yaml")
    project.write("configs: {c: {content: 'key=$KEY'}}", "more.yaml")
    project.write("KEY=a-${API_TOKEN}", ".env")
    tasks = """
    tag: {run: 'echo 1 > "$FORMUP_OUTPUTS/tag"', outputs: [tag]}
    app:
      containers: compose.yaml
      inputs: {TAG: "{{ tasks.tag.primary.tag }}", API_TOKEN: "{{ params.token }}"}
    """
    project.tasks(tasks, f"{ONE}params: {{token: {{secret: true}}}}")
    refused = project.run("check", "-P", "token=correct-horse", status=2)
    assert refused.stderr.startswith("compose.override.yaml:2: error")

    project.edit("compose.yaml", "[compose.yaml, prod.yaml, more.yaml]")
    project.apply("-P", "token=correct-horse")
    assert project.record()[0] == "pull --platform=linux/aarch64 x:1"
    (mount,) = volumes(project)
    assert (project.path / mount.partition(":")[0]).read_text() == "key=a-correct-horse"
    project.edit("key=", "token=", "more.yaml")
    assert "horse" not in project.apply().stdout
    assert not (project.path / mount.partition(":")[0]).exists()
    (mount,) = volumes(project)
    assert (project.path / mount.partition(":")[0]).read_text() == "token=a-correct-horse"
    project.run("destroy", "--yes")
    assert not (project.path / mount.partition(":")[0]).exists()
    assert b"horse" not in project.stored()


def test_docker_gets_a_check_of_words_from_an_image_where_there_is_no_shell(project):
    project.write("services: {a: {image: x, healthcheck: {test: [CMD, /ok, a b]}}}", "compose.yaml")
    project.tasks("app: {containers: compose.yaml}", ONE)
    project.apply()
    assert project.take_record()[-1].endswith(" x")
    project.write("", "bin/docker.without-shell")
    project.apply("--force", "app")
    _, committed, created = project.record()
    assert committed.startswith('commit --change=HEALTHCHECK CMD ["/ok", "a b"]')
    assert (created.split()[-1], "--health-cmd" in created) == (committed.split()[-1], False)


@pytest.mark.state_file
def test_what_the_first_release_has_misread_runs_on_until_it_is_edited_or_forced(project):
    stored.restore(project, "format-3/compose")
    (project.path / "misread").rename(project.path / "moved")
    project.edit("misread/", "moved/")
    applied = project.apply()
    assert "has read these files otherwise" in applied.stderr
    assert "web.env:1: warning: the variable NOBODY is not set" in applied.stderr
    assert (project.record(), project.plan()) == ([], {})

    project.apply("--force", "misread")
    assert {
        *("--name=misread-db-1", "--publish=5432:5432", "--stop-timeout=90", "UMASK=18"),
        *("POSTGRES_PASSWORD=correct-horse", "URL=https://shop.example/"),
    } <= set(" ".join(project.take_record()).split())

    project.edit("web:1", "web:2", "refused/compose.yaml")
    assert "web.env:1: error: the variable NOBODY" in project.apply(status=2).stderr
    project.edit("$NOBODY", "you", "refused/web.env")
    project.apply()
    assert "GREETING=hello you" in project.take_record()
    project.run("rollback", "--yes", "--to", "1")
    assert {"GREETING=hello $NOBODY", "POSTGRES_PASSWORD=${DB_PASSWORD}"} <= set(project.record())
    project.run("destroy", "--yes")


@pytest.mark.state_file
def test_an_edit_beside_an_upgrade_is_noticed(project):
    stored.restore(project, "format-3/compose")
    project.edit("shop.example", "store.example")
    assert project.plan() == {("misread", "app1"): "update"}
