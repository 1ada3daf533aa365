"""Where the values of a stack's RandomStrings come from: one stored seed, or the operator."""

import hashlib
from collections.abc import Callable, Mapping

SEED = "heat seed"
# `-P PATH.value=TEXT` gives the value of the RandomString at that path.
ENDING = ".value"


class RandomValues:
    def __init__(self, given: Mapping[str, str], stored: Mapping[str, str]) -> None:
        self._given = given
        self._stored = stored
        self.generated: dict[str, str] = {}  # all that the state has to remember
        self.is_given: dict[str, bool] = {}  # for each RandomString: now, or in an earlier run

    def declare(self, path: str) -> None:
        """The seed is made at once, so that it is stored also for a string that appears later."""
        self.seed()
        self.is_given.setdefault(path + ENDING, False)

    def value(self, path: str, subject: str, derive: Callable[[str], str]) -> str:
        """A value that was given holds for as long as `subject`, which has the properties."""
        name = path + ENDING
        key = f"{name} {hashlib.sha256(subject.encode()).hexdigest()[:16]}"
        if text := self._given.get(name) or self._stored.get(key):
            self.generated[key], self.is_given[name] = text, True
        return text or derive(self.seed())

    def origins(self) -> dict[str, list[str]]:
        """For each value that is remembered, the RandomStrings that are made up from it."""
        derived = [name for name, is_given in self.is_given.items() if not is_given]
        return {key: derived if key == SEED else [] for key in self.generated}

    def seed(self) -> str:
        """The stack's one secret, from which the URLs of its handles are derived too."""
        import secrets

        return self.generated.setdefault(SEED, self._stored.get(SEED) or secrets.token_hex(32))
