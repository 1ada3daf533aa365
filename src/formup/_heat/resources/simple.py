"""The resources that only hold a value, or stand in for something."""

import hmac
import itertools
import json
import string
from collections.abc import Collection, Iterator
from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.language.parameters import KINDS
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known
from formup._heat.resources.base import HeatResource

_CLASSES = {
    "lettersdigits": string.ascii_letters + string.digits,
    "letters": string.ascii_letters,
    "lowercase": string.ascii_lowercase,
    "uppercase": string.ascii_uppercase,
    "digits": string.digits,
    "hexdigits": string.digits + "ABCDEF",
    "octdigits": string.octdigits,
}
_MINIMUM = Property("integer", 1, least=1, most=512)
_CLASS = {"class": Property("string", "lettersdigits", choices=tuple(_CLASSES)), "min": _MINIMUM}
_SEQUENCE = {"sequence": Property("string", required=True, least=1), "min": _MINIMUM}


class NoneResource(HeatResource):
    """`OS::Heat::None`: a resource that does nothing, to which other types are mapped away."""

    ATTRIBUTES = None

    def validate(self, evaluation: Evaluation) -> None:
        """Accept any properties, without even evaluating them."""

    def validate_sections(self, evaluation: Evaluation) -> None:
        """Check only the deletion policy."""
        self.section(evaluation, "deletion_policy")

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return None, whatever the attribute."""
        return None


class UnenforcedResource(HeatResource):
    """A security group or a key pair, which formup accepts and does nothing about."""

    ATTRIBUTES = ("public_key", "private_key")

    def validate(self, evaluation: Evaluation) -> None:
        """Warn that it is not enforced."""
        message = f"{self.definition.type} is not enforced: formup leaves this to the nodes"
        self.warn(message, "see to it by other means, and map the type to OS::Heat::None")

    def reference(self, evaluation: Evaluation) -> Any:
        """Return a key pair's name, as Nova does, or else an id."""
        is_key = self.definition.type.endswith("KeyPair")
        return (is_key and self.given(evaluation).get("name")) or super().reference(evaluation)

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return a key as the properties have it, or empty text. None is generated."""
        return self.given(evaluation).get(name, "")


class ValueResource(HeatResource):
    """`OS::Heat::Value`: a value under a name, for others to read."""

    PROPERTIES = {
        "value": Property("any", required=True),
        "type": Property("string", choices=tuple(KINDS)),
    }
    ATTRIBUTES = ("value",)

    def validate(self, evaluation: Evaluation) -> None:
        """Check that the value fits its type. It stays as it was given all the same."""
        given = self.properties(evaluation)
        if known(given["type"]):
            self.checked({"value": Property(KINDS[given["type"]])}, {"value": given["value"]})


class RandomString(HeatResource):
    """`OS::Heat::RandomString`: a secret, made from the stack's seed, its path and properties."""

    PROPERTIES = {
        "length": Property("integer", 32, least=1, most=512),
        "sequence": Property("string", choices=tuple(_CLASSES)),
        "character_classes": Property("list", [{}], item=Property("map", fields=_CLASS)),
        "character_sequences": Property("list", item=Property("map", fields=_SEQUENCE)),
        "salt": Property("string"),
    }
    ATTRIBUTES = ("value",)

    def validate(self, evaluation: Evaluation) -> None:
        """Check the properties by generating the value."""
        self.context.randoms.declare(self.path)
        known(self.reference(evaluation))

    def reference(self, evaluation: Evaluation) -> Any:
        """Return the value, which Heat also gives as the reference."""
        return evaluation.memoized((self, "value"), lambda: self._generate(evaluation))

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return the value."""
        return self.reference(evaluation)

    def _generate(self, evaluation: Evaluation) -> str:
        """Return the value. Users' passwords depend on every detail: a change replaces them all."""
        given = known(self.properties(evaluation))
        classes = given["character_classes"]
        if given["sequence"]:
            listed = classes if "character_classes" in self.given(evaluation) else []
            classes = [*listed, {"class": given["sequence"], "min": 1}]
        pools = [(item["sequence"], item["min"]) for item in given["character_sequences"] or ()]
        pools += [(_CLASSES[item["class"]], item["min"]) for item in classes]
        if not pools or sum(least for _, least in pools) > given["length"]:
            problem = "the minimums of its characters do not fit its length"
            raise self.error(problem, "give it a class, and room for all minimums", "length")
        generation = self.context.generations.of(self.path)
        subject = json.dumps([self.path, pools, given["length"], given["salt"], *generation])
        randoms = self.context.randoms
        text = randoms.given(self.path, subject)
        text = text or _drawn(pools, given["length"], _numbers(randoms.seed(), subject))
        self.context.secrets.add(text)
        return text


def _drawn(pools: list[tuple[str, int]], length: int, chance: Iterator[int]) -> str:
    """Return a text with each pool's minimum of characters. Passwords depend on this order."""

    def draw(pool: Collection[str]) -> str:
        return sorted(set(pool))[next(chance) % len(set(pool))]

    drawn = [draw(pool) for pool, least in pools for _ in range(least)]
    every = "".join(pool for pool, _ in pools)
    drawn += [draw(every) for _ in range(length - len(drawn))]
    return "".join(sorted(drawn, key=lambda _: next(chance)))


def _numbers(seed: str, subject: str) -> Iterator[int]:
    for count in itertools.count():
        yield int.from_bytes(hmac.digest(seed.encode(), f"{count} {subject}".encode(), "sha256"))
