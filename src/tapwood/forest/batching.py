"""Take host tables to any GPU in batches, whose copies overlap the work on others."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tapwood.runtime.threads import ordered_map

BATCH_BYTES = 1 << 24
BATCHES_IN_FLIGHT = 3  # for each thread


class Rows(NamedTuple):
    """Some rows for a resident forest, and where their votes belong."""

    forest: Any
    table: np.ndarray
    votes: np.ndarray

    def split(self, step: int) -> list["Rows"]:
        parts = (slice(start, start + step) for start in range(0, len(self.table), step))
        return [Rows(self.forest, self.table[part], self.votes[part]) for part in parts]


class Transfer(Protocol):
    """The buffers of one batch, which one thread holds at a time."""

    def submit(self, batch: Rows) -> None: ...

    def collect(self, batch: Rows) -> int:
        """Wait for the batch's votes, and return its flaws."""

    def abandon(self) -> None:
        """After a failure, make it safe to free the buffers."""


class Batcher(NamedTuple):
    idle: list[Transfer]
    new_transfer: Callable[[], Transfer]
    n_forests: int
    most_threads: int

    def run(self, batches: Sequence[Rows]) -> set[int]:
        """Returns their flaws. A thread is worth starting only for a full batch."""
        threads = max(min(self.most_threads, sum(batch.table.nbytes for batch in batches) // BATCH_BYTES), 1)
        return set().union(*ordered_map(self._run, [batches[first::threads] for first in range(threads)], threads))

    def _run(self, batches: Sequence[Rows]) -> set[int]:
        """Keep a few batches in flight. One for each forest always fits, so a small call submits all, then waits."""
        flying: deque[tuple[Transfer, Rows]] = deque()
        flaws: set[int] = set()

        def land() -> None:
            transfer, batch = flying[0]
            flaws.add(transfer.collect(batch))
            self.idle.append(flying.popleft()[0])

        try:
            for batch in batches:
                if len(flying) == max(BATCHES_IN_FLIGHT, self.n_forests):
                    land()
                flying.append((transfer := self._take_transfer(), batch))
                transfer.submit(batch)
            while flying:
                land()
        finally:
            for transfer, _ in flying:
                transfer.abandon()
        return flaws

    def _take_transfer(self) -> Transfer:
        try:
            return self.idle.pop()
        except IndexError:
            return self.new_transfer()
