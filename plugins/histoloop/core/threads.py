"""The one way that stages run side by side."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from histoloop.core.background import check_stop

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 4
"""Enough to hide the round trips to a server, and few enough to leave it to its other users."""


def core_count() -> int:
    """The processor cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], *, threads: int
) -> Generator[Result, None, None]:
    """Yield `work(item)` in order, computed in threads a bounded number of items ahead.

    An error comes out at its item's turn. Closing the generator drops the work not yet started.
    """
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            check_stop()
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
