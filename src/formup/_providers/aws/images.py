"""Baked images, and the instances that they are captured from."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import launching, surveying, tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.network import subnets_of
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Bake, Instance

_WITHIN = 600


def builders(cloud: Cloud, having: Mapping[str, str], *also: str) -> dict[str, Answer]:
    found = surveying.instances(cloud, having, *also)
    return {name: machine for name, machine in found.items() if tags.RECIPE in tags.of(machine)}


def terminate(cloud: Cloud, names: Iterable[str]) -> None:
    for name in sorted(names):
        cloud.write("ec2.terminate_instances", InstanceIds=[name])


class _Baking(Resource[Bake]):
    Spec = Bake

    def identity(self, resource: str = "") -> dict[str, str]:
        return super().identity(resource or self.spec.image)

    def _builder(self) -> Answer | None:
        found = builders(self.cloud, self.identity() | {tags.RECIPE: self.spec.recipe})
        return first([m for m in found.values() if m["State"]["Name"] in ("pending", "running")])


class Builder(_Baking):
    def ensure(self) -> dict[str, Any]:
        name = self.have("the builder", self._builder, self._launch)["InstanceId"]
        terminate(self.cloud, builders(self.cloud, self.identity()).keys() - {name})
        self.cloud.until(self._running, f"{name} to run", _WITHIN)
        return {}

    def delete(self) -> None:
        terminate(self.cloud, builders(self.cloud, self.identity()))
        self.cloud.until(
            lambda: not builders(self.cloud, self.identity(), "shutting-down"),
            "the builder to go",
            _WITHIN,
        )

    def _running(self) -> Instance | None:
        if not (machine := self._builder()):
            raise FormupError("the builder has ended as it started", "see why in the EC2 console")
        return found if (found := surveying.instance(machine)).serving else None

    def _launch(self) -> None:
        launch = self.spec.launch
        settings = launching.settings(self, launch, subnets_of(self)[0]["SubnetId"])
        own = self.tagged(f"{self.spec.name}-builder") | {tags.RECIPE: self.spec.recipe}
        settings["TagSpecifications"] += tags.at_creation(own, "instance")
        if launch.user_data:
            settings["UserData"] = launch.user_data
        token = os.urandom(16).hex()
        self.cloud.write("ec2.run_instances", MinCount=1, MaxCount=1, ClientToken=token, **settings)


class Image(_Baking):
    """Those of earlier recipes stay until it is deleted: a group or a rollback may want them."""

    def ensure(self) -> dict[str, Any]:
        spec = self.spec
        name = f"{spec.name}-{spec.recipe[:12]}"
        plain = f"{name}-plain" if spec.encrypt else name
        wanted = self.tagged(name) | {"parent": spec.launch.image}
        final = wanted | {tags.RECIPE: spec.recipe}
        if not self._named(name):
            self.have(
                f"the image {plain}",
                lambda: self._named(plain),
                lambda: self._capture(plain, wanted if spec.encrypt else final),
            )
            source = self._available(plain)["ImageId"]
            if spec.encrypt:
                final["source-ami"] = source
                self.have(
                    f"the image {name}",
                    lambda: self._named(name),
                    lambda: self._copy(source, name, final),
                )
        image = self._available(name)
        self.retag_ec2(image["ImageId"], image, final)
        for each in surveying.snapshots(image):
            found = self.cloud.every("ec2.describe_snapshots", "Snapshots", SnapshotIds=[each])
            self.retag_ec2(each, found[0], wanted)
        terminate(self.cloud, builders(self.cloud, self.identity()))
        if spec.encrypt and (unencrypted := self._named(plain)):
            self._remove(unencrypted)
        return {}

    def delete(self) -> None:
        for image in surveying.images(self.cloud, self.identity()):
            self._remove(image)

    def _named(self, name: str) -> Answer | None:
        """The recipe is in the name, so one without our tags is a copy that has yet to get them."""
        for image in surveying.images(self.cloud, {}, name=name):
            if tags.STACK in tags.of(image):
                self.require_own(f"the image {name}", tags.of(image))
            if image["State"] in ("pending", "available"):
                return image
            self._remove(image)
            reason = image.get("StateReason", {}).get("Message", image["State"])
            raise FormupError(f"the image {name} has failed: {reason}", "apply again")
        return None

    def _available(self, name: str) -> Answer:
        def look() -> Answer | None:
            image = self._named(name)
            return image if image and image["State"] == "available" else None

        return self.cloud.until(look, f"the image {name} to be available", self.spec.timeout)

    def _capture(self, name: str, wanted: dict[str, str]) -> None:
        if not (builder := self._builder()):
            raise FormupError("the builder is gone", "apply again")
        # It restarts the builder, so that the disks are whole.
        self.cloud.write(
            "ec2.create_image",
            InstanceId=builder["InstanceId"],
            Name=name,
            TagSpecifications=tags.at_creation(wanted, "image"),
        )

    def _copy(self, source: str, name: str, wanted: dict[str, str]) -> None:
        self.cloud.write(
            "ec2.copy_image",
            Name=name,
            SourceImageId=source,
            SourceRegion=self.account.region,
            Encrypted=True,
            TagSpecifications=tags.at_creation(wanted, "image"),
            **({"KmsKeyId": self.spec.kms_key} if self.spec.kms_key else {}),
        )

    def _remove(self, image: Answer) -> None:
        """In one call where AWS can: once the image is gone, nothing leads to its snapshots."""
        self.cloud.write(
            "ec2.deregister_image",
            ["InvalidAMIID.Unavailable"],
            ImageId=image["ImageId"],
            DeleteAssociatedSnapshots=True,
        )
        for snapshot in surveying.snapshots(image):
            self.cloud.write("ec2.delete_snapshot", SnapshotId=snapshot)
