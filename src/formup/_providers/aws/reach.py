"""Where a role's instances are in a VPC with private subnets, and how SSH gets to them there."""

from formup._model.work import JumpHost
from formup._providers.aws.section import Section
from formup._providers.aws.values import resource_name
from formup._source.shapes import Fields
from formup._source.tree import Scalar


def read_reach(
    key: Scalar, fields: Fields, section: Section, *, is_builder: bool = False
) -> tuple[bool, JumpHost | None]:
    """Return whether a group or a builder is in the private subnets, and its jump host if any.

    It reports one that nothing could reach. A builder is public unless it asks not to be.
    """
    if not section.account.network.nat:
        return False, None
    roles = {name.text: role for name, role in section.inputs.roles}
    jump = section.fields["vpc"].text("jump")
    role = None if is_builder else roles[key.text]
    if role is not None and key.text == jump:
        _check_jump_role(key, fields, section)
        return False, None
    if fields.get("public_ip", is_builder):
        return False, None
    if fields.get("connect") == "public":
        message = f"'{key.text}' is in private subnets, and has no public address to connect to"
        section.error(message, fields.place("connect"), "remove this, or add 'public_ip: true'")
        return True, None
    is_not_dialled = role is not None and (role.get("transport") == "pull" or "site" in role)
    if is_not_dialled or "connect" in fields or section.inputs.ssh_of(role).jump:
        return True, None
    if jump in roles:
        resource = resource_name("groups", jump)
        return True, JumpHost(section.stack, resource, section.inputs.ssh_of(roles[jump]))
    if not jump:
        section.error(
            f"nothing can reach '{key.text}' in its private subnets",
            key.place,
            "name a role under 'aws.vpc.jump', use 'transport: pull', or write"
            " 'connect: private' if your network or your SSH config leads there",
        )
    return True, None


def _check_jump_role(key: Scalar, fields: Fields, section: Section) -> None:
    if not fields.get("public_ip"):
        message = f"'{key.text}' is the jump host, and would have no public address"
        section.error(message, key.place, "add 'public_ip: true'")
    if not fields["count"]:
        message = f"'{key.text}' is the jump host, and would have no instance"
        section.error(message, fields.place("count"), "write 1 or more")
    if not (section.fields.get("ssh_from") or section.fields.get("security_groups")):
        message = f"nothing may reach port 22 of the jump host '{key.text}'"
        if "security_groups" not in fields:
            section.error(message, key.place, "add 'ssh_from' under 'aws'")
