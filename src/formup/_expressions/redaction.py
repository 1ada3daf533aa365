"""Keeps the mask readable in the evaluation that stands for a value with secrets.

An encoded mask, such as `Kioq` in base64, would pass for the real value.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from formup._model.masking import MASK

ENCODING_FILTERS = ("b64encode", "b64decode", "hash", "urlencode")
# Whether the evaluation under way has a mask in place of each secret.
is_redacting = ContextVar("is_redacting", default=False)


def keeping_the_mask(encode: Callable[..., Any]) -> Callable[..., Any]:
    """Return a filter like `encode`, which gives the mask for whatever has a masked secret."""

    @functools.wraps(encode)
    def encoded(value: Any, *args: Any, **kwargs: Any) -> Any:
        is_masked = is_redacting.get() and MASK in str(value)
        return MASK if is_masked else encode(value, *args, **kwargs)

    return encoded
