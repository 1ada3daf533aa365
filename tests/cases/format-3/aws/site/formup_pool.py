"""A plug-in provider that has no nodes to give."""


def nodes(role, value):
    return []


def apply(role, value):
    role.log("leased none")


def delete(role, value):
    role.log("gave none back")
