"""The paths of resources, such as `group/0/step`."""

from collections.abc import Iterator


def parent_of(path: str) -> str:
    """Return the path of the nested stack or group that a resource is in, or "" at the top."""
    return path.rpartition("/")[0]


def with_parents(path: str) -> Iterator[str]:
    """Yield a resource's path, and then those of all the resources around it."""
    while path:
        yield path
        path = parent_of(path)
