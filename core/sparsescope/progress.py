"""Progress reports and cancellation for long work, on one thread or several, without a token in every call."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_SMALLEST_THREADED_BYTES = 1 << 19
# Beyond this, threads mostly wait for memory, and each holds its own share of it.
THREADS = min(8, os.cpu_count() or 1)


class Cancelled(BaseException):
    """Raised inside work that is no longer wanted. Like KeyboardInterrupt, it is not an error."""


# Called at every checkpoint, with a status or "". It may wait, and it may raise Cancelled.
Watcher = Callable[[str], object]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Library calls inside the block, and the threads that they start, report to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def checkpoint(status: str = "") -> None:
    if watcher := _watcher.get():
        watcher(status)


def in_parts(items: Sequence[_Item], parts: int) -> list[Sequence[_Item]]:
    """At most so many runs of about equal length."""
    length = max(1, -(-len(items) // max(1, parts)))
    return [items[start : start + length] for start in range(0, len(items), length)]


def parallel_map(
    work: Callable[[_Item], _Result], items: Sequence[_Item], total_bytes: int = 0, *, is_slow: bool = False
) -> list[_Result]:
    """`work` on each item: on several threads if it is slow, or the items so large that numpy frees the GIL."""
    if len(items) < 2 or not (is_slow or total_bytes >= _SMALLEST_THREADED_BYTES * len(items)):
        results = []
        for item in items:
            checkpoint()
            results.append(work(item))
        return results
    from concurrent.futures import ThreadPoolExecutor

    outer, is_over = _watcher.get(), False

    def watch(status: str) -> None:
        if is_over:  # an interrupt reaches only the main thread, which must not wait for the others to finish
            raise Cancelled
        if outer:
            outer(status)

    with ThreadPoolExecutor(THREADS) as pool, watched(watch):
        try:
            futures = [pool.submit(copy_context().run, work, item) for item in items]
            return [future.result() for future in futures]
        finally:
            is_over = True
            pool.shutdown(cancel_futures=True)
