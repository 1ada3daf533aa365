"""A role that instances can take, and the profile of the same name that carries it."""

import json
from typing import Any

from formup._providers.aws import tags
from formup._providers.aws.buckets import bucket_arn
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.resource import Resource
from formup._providers.aws.values import IamRole

_POLICY = "formup"
_VERSION = "2012-10-17"
_ABSENT = ["NoSuchEntity"]
_TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "ec2.amazonaws.com"},
    "Action": "sts:AssumeRole",
}
_ON_BUCKET = ["s3:ListBucket", "s3:GetBucketLocation", "s3:ListBucketMultipartUploads"]
_ON_OBJECTS = [
    *("s3:GetObject", "s3:PutObject", "s3:DeleteObject"),
    *("s3:ListMultipartUploadParts", "s3:AbortMultipartUpload"),
]


def role_named(cloud: Cloud, name: str) -> Answer | None:
    return cloud.read("iam.get_role", _ABSENT, RoleName=name).get("Role")


def profile_named(cloud: Cloud, name: str) -> Answer | None:
    found = cloud.read("iam.get_instance_profile", _ABSENT, InstanceProfileName=name)
    return found.get("InstanceProfile")


def tag_role(cloud: Cloud, name: str, new: dict[str, str]) -> None:
    cloud.write("iam.tag_role", RoleName=name, Tags=tags.listed(new))


def tag_profile(cloud: Cloud, name: str, new: dict[str, str]) -> None:
    cloud.write("iam.tag_instance_profile", InstanceProfileName=name, Tags=tags.listed(new))


class Role(Resource[IamRole]):
    Spec = IamRole

    def ensure(self) -> dict[str, Any]:
        name, write, wanted = self.spec.name, self.cloud.write, self.tagged()
        role = self.have(
            "the role",
            self._role,
            lambda: write(
                "iam.create_role",
                RoleName=name,
                AssumeRolePolicyDocument=json.dumps({"Version": _VERSION, "Statement": [_TRUST]}),
                Tags=tags.listed(wanted),
            ),
        )
        self.require_own(f"the role {name}", tags.of(role))
        self.retag(
            tags.of(role),
            wanted,
            lambda new: tag_role(self.cloud, name, new),
            lambda old: write("iam.untag_role", RoleName=name, TagKeys=old),
        )
        self._set_policies(self._statements(), set(self.spec.managed_policies))
        profile = self.have(
            "the instance profile",
            self._profile,
            lambda: write(
                "iam.create_instance_profile",
                InstanceProfileName=name,
                Tags=tags.listed(self.identity() | self.claimed()),
            ),
        )
        self.require_own(f"the instance profile {name}", tags.of(profile))
        if not self.claimed().items() <= tags.of(profile).items():
            tag_profile(self.cloud, name, self.claimed())
        if not profile["Roles"]:
            write("iam.add_role_to_instance_profile", InstanceProfileName=name, RoleName=name)
        return {"name": name, "arn": role["Arn"], "instance_profile": name}

    def delete(self) -> None:
        name, write = self.spec.name, self.cloud.write
        if (profile := self._profile()) and self.is_own(tags.of(profile)):
            for role in profile["Roles"]:
                write(
                    "iam.remove_role_from_instance_profile",
                    InstanceProfileName=name,
                    RoleName=role["RoleName"],
                )
            write("iam.delete_instance_profile", InstanceProfileName=name)
        if (role := self._role()) and self.is_own(tags.of(role)):
            self._set_policies([], set())
            write("iam.delete_role", RoleName=name)

    def _role(self) -> Answer | None:
        return role_named(self.cloud, self.spec.name)

    def _profile(self) -> Answer | None:
        return profile_named(self.cloud, self.spec.name)

    def _statements(self) -> list[Answer]:
        statements = list(self.spec.statements)
        for arn in (bucket_arn(self.cloud, name) for name in self.spec.buckets):
            statements.append({"Effect": "Allow", "Action": _ON_BUCKET, "Resource": arn})
            statements.append({"Effect": "Allow", "Action": _ON_OBJECTS, "Resource": f"{arn}/*"})
        return statements

    def _set_policies(self, statements: list[Answer], managed: set[str]) -> None:
        cloud, name = self.cloud, self.spec.name
        inline: Answer = {"RoleName": name, "PolicyName": _POLICY}
        found = cloud.read("iam.get_role_policy", _ABSENT, **inline).get("PolicyDocument")
        document = {"Version": _VERSION, "Statement": statements}
        if statements and found != document:
            cloud.write("iam.put_role_policy", PolicyDocument=json.dumps(document), **inline)
        elif found and not statements:
            cloud.write("iam.delete_role_policy", **inline)
        listed = cloud.every("iam.list_attached_role_policies", "AttachedPolicies", RoleName=name)
        attached = {policy["PolicyArn"] for policy in listed}
        for arn in sorted(managed - attached):
            cloud.write("iam.attach_role_policy", RoleName=name, PolicyArn=arn)
        for arn in sorted(attached - managed):
            cloud.write("iam.detach_role_policy", RoleName=name, PolicyArn=arn)
