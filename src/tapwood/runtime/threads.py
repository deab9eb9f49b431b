"""Run a function over many items on threads, in order and in bounded memory."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from fractions import Fraction
from typing import Generic, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_worker = threading.local()


def usable_cores() -> int:
    """Return the number of cores that this process may use, which on a cluster is less than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Several chained maps may share this pool of threads. Leaving its `with` block cancels all unfinished work."""

    def __init__(self, threads: int) -> None:
        self.threads, self._cancelled = threads, threading.Event()
        self.pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "cancelled", self._cancelled))
        self._others = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        with self._others:
            self.pool.shutdown(cancel_futures=True)

    def beside(self) -> "Workers":
        """Return a second pool, which ends with this one. Tasks that wait for a device there hold up no others."""
        return self._others.enter_context(Workers(self.threads))

    def map(
        self, function: Callable[[Item], Outcome], items: Iterable[Item], ahead: Callable[[Item], int] | None = None
    ) -> Iterator[Outcome]:
        """Yield `function(item)` for each item in order, with at most two items a thread in flight.

        `ahead(item)` may lower that limit, by giving how many items of that item's size fit at once.
        """
        if self.threads == 1:
            yield from map(function, items)
            return
        pending: deque[tuple[Future[Outcome], Fraction]] = deque()
        most, taken = 2 * self.threads, Fraction(0)
        for item in items:
            share = Fraction(1, min(ahead(item), most) if ahead else most)
            pending.append((self.pool.submit(function, item), share))
            taken += share
            while pending and (taken >= 1 or pending[0][0].done()):
                future, share = pending.popleft()
                taken -= share
                yield future.result()
        while pending:
            yield pending.popleft()[0].result()


class Line(Generic[Outcome]):
    """A line runs tasks that arrive one at a time. Their results go to `take` in order, on the caller's thread."""

    def __init__(self, workers: Workers, take: Callable[[Outcome], None]) -> None:
        self._workers, self._take = workers, take
        self._pending: deque[Future[Outcome]] = deque()

    def add(self, task: Callable[[], Outcome]) -> None:
        if self._workers.threads == 1:
            self._take(task())
            return
        self._pending.append(self._workers.pool.submit(task))
        while self._pending and (len(self._pending) >= 2 * self._workers.threads or self._pending[0].done()):
            self._take(self._pending.popleft().result())

    def finish(self) -> None:
        while self._pending:
            self._take(self._pending.popleft().result())


class Lender(Generic[Item]):
    """A lender shares up to `most` costly objects among threads. It makes one only when all the others are in use."""

    def __init__(self, most: int, make: Callable[[], Item]) -> None:
        self._make, self._left = make, threading.Semaphore(most)
        self._idle: deque[Item] = deque()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Item]:
        with self._left:
            stop_if_cancelled()
            item = self._take()
            try:
                yield item
            finally:
                self._idle.append(item)

    def made(self) -> list[Item]:
        """Return the objects that have been made. Call this only while none is lent."""
        return list(self._idle)

    def _take(self) -> Item:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return self._make()


def ordered_map(function: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """Yield `function(item)` for each item in order, computed on a pool of its own."""
    with Workers(max(threads, 1)) as workers:
        yield from workers.map(function, items)


def stop_if_cancelled() -> None:
    """Raise `CancelledError` if this thread's pool has been left.

    A long task calls this now and then, so that a failure or Ctrl-C need not wait for it.
    """
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError


def in_batches(items: Iterable[Item], size: Callable[[Item], int], least: int) -> Iterator[list[Item]]:
    """Yield consecutive items in lists whose sizes add up to at least `least`. The last list may have less."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= least:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
