"""Masks what a unit prints, on its way from the node to the state."""

import re
from collections.abc import Callable, Collection, Mapping

from formup._model.masking import MASK, Masker
from formup._model.text import ESCAPE, LONGEST_ESCAPE, UNFINISHED_ESCAPE

_TAIL_BYTES = 1 << 14
_TAIL_LINES = 20
_SEQUENCE = re.compile(ESCAPE.encode())
_UNFINISHED = re.compile(UNFINISHED_ESCAPE.encode())


class MaskedLog:
    """A `LogSink` that masks secrets, also those that arrive in two pieces.

    It calls `keep` with (start, end, data). The positions are the node's own, so that gaps stay
    visible.
    """

    def __init__(
        self,
        masker: Masker,
        secret_outputs: Collection[str],
        keep: Callable[[int, int, bytes], None],
    ) -> None:
        self.offset = 0
        self.hold = bool(secret_outputs)
        self._masker = masker
        self._secret_outputs = secret_outputs
        self._keep = keep
        self._waiting = b""
        self._start = 0
        self._tail = b""

    def learn(self, outputs: Mapping[str, str]) -> None:
        """Add the secret ones among the attempt's outputs to the masker."""
        self._masker.add(
            text for name, text in outputs.items() if name.partition("/")[0] in self._secret_outputs
        )

    def write(self, at: int, data: bytes) -> None:
        """Mask a piece of the log. An end that may begin a secret is held back for the next."""
        size = len(data)
        if at != self.offset:
            # A secret may have been cut in two on either side of the gap.
            self._pass(MASK.encode() if self._waiting else b"", self.offset)
            self._waiting, self._start, self._tail = b"", at, b""
            data = self._masker.without_remnant(data)
        self.offset = at + size
        data = self._waiting + data
        if not self._masker.knows_any:
            self._waiting = b""
            self._pass(data, self.offset)
            return
        # Colours in a secret, as from grep, would hide it from the mask but not from the eye.
        data = _SEQUENCE.sub(b"", data)
        unfinished = _UNFINISHED.search(data, max(0, len(data) - LONGEST_ESCAPE))
        whole = unfinished.start() if unfinished else len(data)
        cut = whole - self._masker.unfinished(data[:whole])
        self._waiting = data[cut:]
        self._pass(self._masker.binary(data[:cut]), self.offset - len(self._waiting))

    def close(self) -> str:
        """Pass on what was held back, and return the last lines."""
        if self._waiting:
            self._pass(self._masker.binary(self._waiting), self.offset)
            self._waiting = b""
        return "\n".join(self._tail.decode(errors="replace").rstrip().split("\n")[-_TAIL_LINES:])

    def _pass(self, data: bytes, end: int) -> None:
        if data:
            self._keep(self._start, end, data)
            self._start = end
            self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
