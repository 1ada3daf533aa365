"""Machines and data in AWS end only with consent, and what is protected does not."""

from tests.support.aws import group

PROTECTED = "this would end what is protected"


def test_a_group_a_bucket_and_an_image_are_deleted_only_by_name(project, account):
    aws = account(2)
    around = f"buckets: {{b: }}, images: {{i: {{base: {aws.image}, instance_type: t3.nano}}}}"
    project.write(group(count=1, top=f"{around}, iam_roles: {{r: }}"))
    project.apply()
    aws.take_writes()
    project.write(group(count=1).replace("app:", "web:"))
    refused = project.apply(status=2)
    assert sorted(line.split()[0] for line in refused.stderr.splitlines() if "deleted" in line) == [
        *("aws.buckets.b", "aws.groups.app", "aws.images.i")
    ]
    project.apply("--remove", "aws.groups.*", status=2)
    assert aws.take_writes() == []
    project.follow(refused, "if that is meant")
    assert list(aws.groups()) == ["test-web-1"]
    assert {"buckets", "images", "roles"}.isdisjoint(aws.leftovers())


def test_a_protected_task_outlasts_destroy_and_generations_but_not_one_instance(project, account):
    aws = account(3)
    tasks = "data: {protect: true, run: ':'}\nfound: {protect: true, once: true, run: ':'}"
    project.tasks(tasks, group("max: 3"))
    project.apply()
    aws.take_writes()
    assert PROTECTED in project.run("destroy", "--yes", status=2).stderr
    project.edit("m5.large", "m5.xlarge")
    told = project.apply("--remove", "*", "--remove-node", "*", status=2).stderr
    assert ("data is protected" in told, "found is protected" in told) == (True, True)
    assert aws.take_writes() == []
    project.edit("m5.xlarge", "m5.large")
    victim = next(node for task, node in project.status() if task == "found")
    project.edit("max: 3", f"max: 3, replace: {victim}")
    project.apply()
    assert (victim in aws.on, len(aws.on)) == (False, 2)
