"""The filters and pages of the lists in Heat's API."""

import re
from collections.abc import Callable

from starlette.requests import Request

from formup._server.documents import Document
from formup._server.http import HttpError
from formup._server.unsupported import unsupported

# They order or widen a list, and none is to leave anything out.
_NO_FILTERS = {
    *("limit", "marker", "sort_dir", "sort_keys", "nested_depth", "with_detail"),
    *("global_tenant", "show_deleted", "show_hidden", "show_nested", "tenant"),
}
# The keys of `sort_keys` that are not named after their field.
_SORTED_FIELDS = {"name": "stack_name", "status": "stack_status"}
_TAG_RULES: dict[str, Callable[[set[str], set[str]], bool]] = {
    "tags": lambda wanted, has: wanted <= has,
    "tags_any": lambda wanted, has: bool(wanted & has),
    "not_tags": lambda wanted, has: not wanted <= has,
    "not_tags_any": lambda wanted, has: not wanted & has,
}


def filtered(documents: list[Document], request: Request, noun: str) -> list[Document]:
    """Return the documents that pass the filters in a request's query. Raises HttpError.

    A filter is named after a field, with or without the noun before it.
    """
    if flag(request, "show_deleted"):
        raise unsupported("show_deleted", 400)
    for word in request.query_params.keys() - _NO_FILTERS:
        wanted = set(request.query_params.getlist(word))
        documents = [each for each in documents if _fits(each, noun, word, wanted)]
    return documents


def _fits(document: Document, noun: str, word: str, wanted: set[str]) -> bool:
    if word in _TAG_RULES and "tags" in document:
        return _TAG_RULES[word](set(",".join(wanted).split(",")), set(document["tags"] or ()))
    name, whole = word.removeprefix(f"{noun}_"), document[f"{noun}_status"]
    action, _, status = whole.partition("_")
    if name in ("action", "status"):
        return bool(wanted & ({action} if name == "action" else {status, whole}))
    value = document.get(word, document.get(f"{noun}_{word}"))
    if not isinstance(value, str):
        raise HttpError(400, f"this list cannot be filtered by '{word}'")
    return value in wanted


def page(documents: list[Document], request: Request) -> list[Document]:
    """Return the documents in the request's order, after its `marker` and up to its `limit`.

    They are given oldest first. By default, the newest comes first. Raises HttpError.
    """
    keys = [_SORTED_FIELDS.get(key, key) for key in request.query_params.getlist("sort_keys")]
    for key in keys:
        if not all(isinstance(each.get(key, ()), str | None) for each in documents):
            raise HttpError(400, f"this list cannot be sorted by '{key}'")
    # An event's id is a number, so the order of the ids is the one that is given.
    documents = sorted(documents, key=lambda each: [each[k] or "" for k in keys if k != "id"])
    if (direction := request.query_params.get("sort_dir", "desc")) not in ("asc", "desc"):
        raise HttpError(400, "'sort_dir' is neither asc nor desc")
    if direction == "desc":
        documents.reverse()
    identities = [document["id"] for document in documents]
    marker = request.query_params.get("marker")
    start = identities.index(marker) + 1 if marker in identities else 0
    return documents[start:][: number(request, "limit") or None]


def number(request: Request, name: str) -> int | None:
    """Return a whole number from the query, or None if it has none. Raises HttpError."""
    text = request.query_params.get(name)
    if text is not None and not re.fullmatch(r"[0-9]{1,9}", text):
        raise HttpError(400, f"'{name}' is not a whole number")
    return int(text) if text else None


def flag(request: Request, name: str, *, default: bool = False) -> bool:
    """Return a boolean from the query. Raises HttpError."""
    text = request.query_params.get(name, str(default)).lower()
    if text not in ("true", "false"):
        raise HttpError(400, f"'{name}' is neither true nor false")
    return text == "true"
