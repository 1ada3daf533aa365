"""What an instance is launched with, in a launch template and by itself alike."""

from pathlib import Path
from typing import Any

from formup import _runner
from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer
from formup._providers.aws.firewall import group_ids
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Launch, Volume

_BOUNDARY = "formup-user-data"


def settings(user: Resource[Any], launch: Launch, subnet: str = "") -> Answer:
    """But for the user data, which the two want in different encodings."""
    groups = group_ids(user, launch.security_groups)
    where = {"SubnetId": subnet} if subnet else {}
    network: Answer = {"SecurityGroupIds": groups, **where}
    if launch.public_ip is not None:
        interface = {"DeviceIndex": 0, "AssociatePublicIpAddress": launch.public_ip}
        network = {"NetworkInterfaces": [{**interface, "Groups": groups, **where}]}
    volumes = dict(launch.volumes)
    if launch.root_volume:
        volumes[_root_device(user, launch.image)] = launch.root_volume
    # A volume may outlive the stack, and a template cannot learn of a new state.
    unclaimed = {key: value for key, value in user.tagged().items() if key != tags.STATE}
    optional = {
        "KeyName": launch.key_name,
        "IamInstanceProfile": launch.instance_profile and {"Name": launch.instance_profile},
        "BlockDeviceMappings": [
            {"DeviceName": device, "Ebs": _disk(volume)} for device, volume in volumes.items()
        ],
    }
    return {
        "ImageId": launch.image,
        "InstanceType": launch.instance_type,
        # The second hop is for containers.
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        "TagSpecifications": tags.at_creation(unclaimed, "volume"),
        **network,
        **{key: value for key, value in optional.items() if value},
    }


def user_data(launch: Launch) -> str:
    if not launch.join:
        return launch.user_data
    program = (Path(_runner.__file__).parent / "pull/joining.py").read_text()
    script = f"#!/usr/bin/env python3\n{program}\njoin(*{launch.join!a})\n"
    if not launch.user_data:
        return script
    # cloud-init tells the kind of a plain part by its first line.
    head = f"\n--{_BOUNDARY}\nContent-Type: text/plain; charset=utf-8\n\n"
    return (
        f'Content-Type: multipart/mixed; boundary="{_BOUNDARY}"\nMIME-Version: 1.0\n'
        f"{head}{launch.user_data}{head}{script}\n--{_BOUNDARY}--\n"
    )


def _disk(volume: Volume) -> Answer:
    return {
        "VolumeSize": volume.size,
        "VolumeType": volume.type,
        "DeleteOnTermination": volume.delete_on_termination,
        # An image's snapshot may be encrypted already, which False would contradict.
        **({"Encrypted": True} if volume.encrypted else {}),
        **({"Iops": volume.iops} if volume.iops else {}),
    }


def _root_device(user: Resource[Any], image: str) -> str:
    # A filter would hide an image that its owner has deprecated.
    absent = ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"]
    if found := first(user.cloud.every("ec2.describe_images", "Images", absent, ImageIds=[image])):
        return str(found["RootDeviceName"])
    raise FormupError(f"{user.account.region} has no image {image}", "each region has its own ids")
