"""Waits for many things at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

_T = TypeVar("_T")


async def together(awaitables: Iterable[Awaitable[_T]]) -> list[_T]:
    """Wait for all. If one raises, cancel the rest and raise that very exception."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
