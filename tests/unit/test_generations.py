import random

import pytest
from msgspec.structs import replace

from formup._providers.aws.compiling.generations import DesiredGroup, Standing, course
from formup._providers.aws.values import Generation, Instance


class Account:
    """Takes one step at a time of what a course asks, so that a run can end after any of them."""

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

    def steps(self, wish):
        while (ahead := course(wish, list(self.groups.values()), Standing(self.known))).keeper:
            other = next(each for each in self.groups.values() if each is not ahead.keeper)
            assert ahead.keeper.is_ready or not other.is_ready
            yield from self.drain(other.instances)
            del self.groups[other.serial]
            yield
        serial = ahead.serial
        if serial not in self.groups:
            assert len(self.groups) < 2
            self.groups[serial] = Generation("", serial, wish.digest, wish.count, 0)
        elif ahead.leaving or self.groups[serial].size is not None:
            self.set(serial, size=ahead.size if ahead.due else self.groups[serial].size)
            yield
        if ahead.size is not None:
            self.set(serial, desired=ahead.size + len(ahead.leaving))
            yield
        self.set(serial, count=wish.count)
        yield from self.finish(course(wish, list(self.groups.values()), Standing(self.known)), wish)

    def finish(self, ahead, wish):
        assert not ahead.lacking
        assert wish.least <= len(ahead.members) <= wish.most
        self.known.update(each.id for each in ahead.members)
        yield
        for serial in self.groups if ahead.older else ():
            self.set(serial, is_ready=serial == ahead.serial)
        for old in ahead.older:
            yield from self.drain(old.instances)
            del self.groups[old.serial]
        for name in ahead.leaving:
            self.known.discard(name)
            group = self.groups[ahead.serial]
            staying = tuple(each for each in group.instances if each.id != name)
            self.set(ahead.serial, instances=staying, desired=group.desired - 1)
            yield
        self.set(ahead.serial, size=None)


@pytest.mark.parametrize("seed", range(300))
def test_any_changes_and_crashes_end_in_one_group_of_configured_nodes(seed):
    chance = random.Random(seed)
    account = Account(chance)
    for _ in range(8):
        ids = [each.id for group in account.groups.values() for each in group.instances]
        count = chance.randint(0, 4)
        wish = DesiredGroup(
            chance.choice("xyz"),
            count,
            chance.randint(0, count),
            chance.randint(count, 6),
            frozenset(each for each in ids if chance.random() < 0.2),
        )
        for _ in account.steps(wish):
            if chance.random() < 0.2:
                break
    list(account.steps(wish))
    (group,) = account.groups.values()
    assert group.digest == wish.digest
    assert {each.id for each in group.instances} == account.known
    assert wish.replace.isdisjoint(account.known)
    settled = course(wish, [group], Standing(account.known))
    assert (settled.due, settled.size, settled.is_shrinking) == ("", None, False)


def test_until_it_takes_over_a_generation_follows_the_size_of_the_one_that_serves():
    old, new = Generation("", 1, "x", 1, 5), Generation("", 2, "y", 1, 1)
    assert course(DesiredGroup("y", 1, 1, 6), [old, new], Standing()).size == 5
    assert (
        course(DesiredGroup("y", 1, 1, 6), [old, replace(new, is_ready=True)], Standing()).size == 1
    )
