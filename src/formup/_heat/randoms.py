"""Where the values of a stack's RandomStrings come from: one stored seed, or the operator."""

import hashlib
import secrets
from collections.abc import Mapping

SEED = "heat seed"
# `-P PATH.value=TEXT` gives the value of the RandomString at that path.
VALUE_SUFFIX = ".value"


class RandomValues:
    """The stack's seed, and the values that the operator has given for its RandomStrings."""

    def __init__(self, given: Mapping[str, str], stored: Mapping[str, str]) -> None:
        self._given = given
        self._stored = stored
        self.generated: dict[str, str] = {}  # all that the state has to remember
        self.is_given: dict[str, bool] = {}  # for each RandomString: now, or in an earlier run

    def declare(self, path: str) -> None:
        """Note a RandomString, and make the seed now, so that it is stored before any use."""
        self.seed()
        self.is_given.setdefault(path + VALUE_SUFFIX, False)

    def given(self, path: str, subject: str) -> str | None:
        """Return the operator's value for a RandomString, from this run or an earlier one.

        `subject` stands for its properties. A stored value holds until they change.
        """
        name = path + VALUE_SUFFIX
        key = f"{name} {hashlib.sha256(subject.encode()).hexdigest()[:16]}"
        if text := self._given.get(name) or self._stored.get(key):
            self.generated[key], self.is_given[name] = text, True
        return text

    def origins(self) -> dict[str, list[str]]:
        """Return, for each value that is stored, the RandomStrings that are made up from it."""
        derived = [name for name, is_given in self.is_given.items() if not is_given]
        return {key: derived if key == SEED else [] for key in self.generated}

    def seed(self) -> str:
        """Return the stack's one secret, from which the URLs of its handles are derived too."""
        return self.generated.setdefault(SEED, self._stored.get(SEED) or secrets.token_hex(32))
