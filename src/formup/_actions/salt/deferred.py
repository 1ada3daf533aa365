"""Values in a pillar's template that are left for the node's own Salt to work out."""

from typing import Any, NoReturn

from formup._actions.salt.minion import Undecided


class Deferred:
    """A Jinja expression whose value the controller lacks.

    It can be printed, or be part of a larger one. Any use of its value raises Undecided, so that
    it never steers what a node gets.
    """

    # The names are such that no template means them, and Jinja's sandbox hides them.
    def __init__(self, code: str, why: Undecided) -> None:
        self._code = code
        self._why = why

    def __getitem__(self, key: Any) -> "Deferred":
        return Deferred(f"{self._code}[{as_code(key)}]", self._why)

    def __getattr__(self, name: str) -> "Deferred":
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return Deferred(f"{self._code}.{name}", self._why)

    def __call__(self, *args: Any, **kwargs: Any) -> "Deferred":
        """Return the call as an expression."""
        why = cause_in([self, *args, *kwargs.values()]) or self._why
        return Deferred(f"{self._code}({arguments_as_code(args, kwargs, why)})", self._why)

    def _refuse(self, *_: object) -> NoReturn:
        raise Undecided(self._why.cause, self._why.grain)

    __bool__ = __len__ = __iter__ = __contains__ = __str__ = __repr__ = __format__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse
    __int__ = __float__ = __index__ = __neg__ = __pos__ = _refuse


def cause_in(data: Any) -> Undecided | None:
    """Return why the first deferred value in some data is deferred, if there is one."""
    if isinstance(data, Deferred):
        return Undecided(data._why.cause, data._why.grain)
    items = data.values() if isinstance(data, dict) else data
    found = map(cause_in, items) if isinstance(data, dict | list | tuple) else ()
    return next(filter(None, found), None)


def as_code(data: Any) -> str:
    """Return a Jinja expression for some data. Raises Undecided if there is none."""
    if isinstance(data, Deferred):
        return data._code
    if isinstance(data, dict):
        return "{" + ", ".join(f"{as_code(k)}: {as_code(v)}" for k, v in data.items()) + "}"
    if isinstance(data, list):
        return "[" + ", ".join(map(as_code, data)) + "]"
    if isinstance(data, tuple):
        return "(" + "".join(f"{as_code(item)}, " for item in data) + ")"
    if isinstance(data, str):
        return repr(str(data))
    if isinstance(data, int | float | None):
        return repr(data)
    str(data)  # An undefined variable raises its own error.
    raise Undecided("a value that formup cannot hand on to Salt")


def arguments_as_code(args: tuple[Any, ...], kwargs: dict[str, Any], why: Undecided) -> str:
    """Return the arguments of a call that the node makes.

    Raise `why` for a map or a list with something in it, of which the call may pick the node's own.
    """
    if any(isinstance(a, dict | list | tuple) and a for a in (*args, *kwargs.values())):
        raise why
    return ", ".join([*map(as_code, args), *(f"{k}={as_code(v)}" for k, v in kwargs.items())])
