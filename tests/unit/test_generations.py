import random

import pytest
from msgspec.structs import replace

from formup._providers.aws.generations import (
    DesiredGroup,
    Generation,
    Instance,
    KnownNodes,
    plan_group,
)


class Account:
    """Takes one step at a time of what a plan asks, so that a run can end after any of them."""

    def __init__(self, chance):
        self.chance = chance
        self.groups = {}
        self.launched = 0
        self.known = set()

    def set(self, serial, **changes):
        group = replace(self.groups[serial], **changes)
        assert len(group.instances) <= group.desired, "AWS would end an undrained instance"
        while len(group.instances) < group.desired:
            self.launched += 1
            new = Instance(f"i-{self.launched}", True, zone=self.chance.choice("ab"))
            group = replace(group, instances=(*group.instances, new))
        self.groups[serial] = group

    def drain(self, instances):
        for each in instances:
            self.known.discard(each.id)
            yield

    def steps(self, desired):
        while (
            plan := plan_group(desired, list(self.groups.values()), KnownNodes(self.known))
        ).keeper:
            other = next(each for each in self.groups.values() if each is not plan.keeper)
            assert plan.keeper.is_ready or not other.is_ready
            yield from self.drain(other.instances)
            del self.groups[other.serial]
            yield
        serial = plan.serial
        if serial not in self.groups:
            assert len(self.groups) < 2
            self.groups[serial] = Generation("", serial, desired.digest, desired.count, 0)
        elif plan.leaving or self.groups[serial].size is not None:
            self.set(serial, size=plan.size if plan.due else self.groups[serial].size)
            yield
        if plan.size is not None:
            self.set(serial, desired=plan.size + len(plan.leaving))
            yield
        self.set(serial, count=desired.count)
        yield from self.finish(
            plan_group(desired, list(self.groups.values()), KnownNodes(self.known)), desired
        )

    def finish(self, plan, desired):
        assert not plan.lacking
        assert desired.least <= len(plan.members) <= desired.most
        self.known.update(each.id for each in plan.members)
        yield
        for serial in self.groups if plan.older else ():
            self.set(serial, is_ready=serial == plan.serial)
        for old in plan.older:
            yield from self.drain(old.instances)
            del self.groups[old.serial]
        for name in plan.leaving:
            self.known.discard(name)
            group = self.groups[plan.serial]
            staying = tuple(each for each in group.instances if each.id != name)
            self.set(plan.serial, instances=staying, desired=group.desired - 1)
            yield
        self.set(plan.serial, size=None)


@pytest.mark.parametrize("seed", range(300))
def test_any_changes_and_crashes_end_in_one_group_of_configured_nodes(seed):
    chance = random.Random(seed)
    account = Account(chance)
    for _ in range(8):
        ids = [each.id for group in account.groups.values() for each in group.instances]
        count = chance.randint(0, 4)
        desired = DesiredGroup(
            chance.choice("xyz"),
            count,
            chance.randint(0, count),
            chance.randint(count, 6),
            frozenset(each for each in ids if chance.random() < 0.2),
        )
        for _ in account.steps(desired):
            if chance.random() < 0.2:
                break
    list(account.steps(desired))
    (group,) = account.groups.values()
    assert group.digest == desired.digest
    assert {each.id for each in group.instances} == account.known
    assert desired.replace.isdisjoint(account.known)
    settled = plan_group(desired, [group], KnownNodes(account.known))
    assert (settled.due, settled.size, settled.is_shrinking) == ("", None, False)


def test_until_it_takes_over_a_generation_follows_the_size_of_the_one_that_serves():
    old, new = Generation("", 1, "x", 1, 5), Generation("", 2, "y", 1, 1)
    assert plan_group(DesiredGroup("y", 1, 1, 6), [old, new], KnownNodes()).size == 5
    assert (
        plan_group(
            DesiredGroup("y", 1, 1, 6), [old, replace(new, is_ready=True)], KnownNodes()
        ).size
        == 1
    )
