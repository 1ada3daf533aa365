"""What all kinds of resource do alike: own, find or make, and tag."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.values import Request

_Spec = TypeVar("_Spec")
_T = TypeVar("_T")
# How long a listing may fail to show what an earlier try has made.
_LAG = 6.0


class Resource(Generic[_Spec]):
    Spec: ClassVar[type]

    def __init__(self, cloud: Cloud, request: Request) -> None:
        self.cloud = cloud
        self.request = request
        self.account = request.account
        self.spec: _Spec = msgspec.convert(request.spec, self.Spec)

    def ensure(self) -> dict[str, Any]:
        """Make it as the spec says, with no write that is not needed. Return its attributes."""
        raise NotImplementedError

    def delete(self) -> None:
        """Remove as much of it as there is."""

    def identity(self, resource: str = "") -> dict[str, str]:
        """The tags that find this resource, or another of the stack's."""
        return {tags.STACK: self.account.stack, tags.RESOURCE: resource or self.request.resource}

    def tagged(self, name: str = "") -> dict[str, str]:
        """All the tags that it is to have."""
        own = {"clusterid": self.account.cluster_id, **({"Name": name} if name else {})}
        return own | self.account.tags | self.request.tags | self.identity() | self.claimed()

    def claimed(self) -> dict[str, str]:
        """The tag that makes it this state's. A comparison leaves that to the survey."""
        return {} if self.cloud.is_dry else {tags.STATE: self.cloud.errand.state}

    def is_own(self, found: Mapping[str, str]) -> bool:
        return self.identity().items() <= found.items()

    def require_own(self, what: str, found: Mapping[str, str]) -> None:
        """Refuse to change what is not this resource, or is another state's."""
        if not self.is_own(found):
            whose = f"{found.get(tags.RESOURCE)} of stack '{found.get(tags.STACK)}'"
            detail = f"it is {whose}" if tags.STACK in found else "this stack has not made it"
            is_sibling = found.get(tags.STACK) == self.account.stack
            remedy = "give it that key again" if is_sibling else "choose another name"
            raise FormupError(f"{what} exists, and {detail}", remedy)
        # The survey has missed it if two states began at once.
        ours = ("", tags.RELEASED, self.cloud.errand.state)
        if found.get(tags.STATE, "") not in ours and not self.cloud.is_dry:
            remedy = "use that state, or take the stack over with 'formup adopt'"
            raise FormupError(f"another state has claimed {what}", remedy)

    def have(self, what: str, find: Callable[[], _T | None], make: Callable[[], object]) -> _T:
        """Once made, it is awaited in the listing, where the next try would look for it."""
        if found := self.cloud.within(_LAG * self.request.resumed, find, f"{what} to show"):
            return found
        make()
        return self.cloud.until(find, f"{what} to show")

    def retag(
        self,
        found: Mapping[str, str],
        wanted: Mapping[str, str],
        put: Callable[[dict[str, str]], object],
        remove: Callable[[list[str]], object],
    ) -> None:
        """Tags that others have put there stay."""
        if differing := {key: value for key, value in wanted.items() if found.get(key) != value}:
            put(differing)
        if stale := [k for k in self.request.dropped_tags if k in found and k not in wanted]:
            remove(stale)

    def retag_ec2(self, identifier: str, described: Answer, wanted: Mapping[str, str]) -> None:
        write, ids = self.cloud.write, [identifier]
        self.retag(
            tags.of(described),
            wanted,
            lambda new: write("ec2.create_tags", Resources=ids, Tags=tags.listed(new)),
            lambda old: write("ec2.delete_tags", Resources=ids, Tags=[{"Key": k} for k in old]),
        )


def first(items: list[_T]) -> _T | None:
    return items[0] if items else None
