"""What Compose's YAML reader makes of an unquoted value that becomes a variable or a label.

It reads numbers and dates, and writes them out in its own way: `1.10` is 1.1, and `022` is 18.
"""

import contextlib
import datetime
import re
from decimal import Decimal
from typing import Any

from formup._source.tree import Scalar

_WHOLE = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]{0,20})")
_FRACTION = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})(?:[Tt ]([0-9]{2}(?::[0-9]{2}){2})(Z?))?")


def go_value(scalar: Scalar) -> Any:
    """Return the text that a container gets for a number or a date, or else the scalar's value."""
    if not scalar.plain or scalar.text.startswith("_"):
        return scalar.value
    digits = scalar.text.replace("_", "")
    if digits != "-0" and (whole := _WHOLE.fullmatch(digits)):
        number = int(digits, 8 if re.match("0[0-7]", whole[1]) else 0)
        if -(1 << 63) <= number < 1 << 64:
            return _as_written(scalar, str(number))
    if _FRACTION.fullmatch(digits):
        return _as_written(scalar, _shortest(float(digits)))
    date = _DATE.fullmatch(scalar.text)
    if date and (not date[4] or bool(date[5]) != (" " in scalar.text)):
        with contextlib.suppress(ValueError):
            day = datetime.date(*map(int, date.groups()[:3]))
            return f"{day} {date[4] or '00:00:00'} +0000 UTC"
    return scalar.value


def _as_written(scalar: Scalar, text: str) -> Any:
    """Keep the type of a value that comes out as it is written, since fingerprints show it."""
    return scalar.value if text == scalar.text else text


def _shortest(number: float) -> str:
    """Return a number as Go prints it: with an exponent from a million up, and below 0.0001."""
    exact = Decimal(repr(number)).normalize()
    if not exact.is_finite() or -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return f"{exact.scaleb(-exact.adjusted()):f}e{exact.adjusted():+03}"
