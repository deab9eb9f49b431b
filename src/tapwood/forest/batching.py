"""Send tables from the host to a CUDA or wgpu GPU in batches, so that copying one overlaps the work on others.

A batch's *flaws* are the bits `HAS_NAN` and `HAS_INFINITY` of `layout.py`, which report values that are not finite.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tapwood.runtime.threads import ordered_map

BATCH_BYTES = 1 << 24
"""The size of a full batch."""
BATCHES_IN_FLIGHT = 3
"""The number of batches that each thread may have submitted and not yet collected."""


class Rows(NamedTuple):
    """A table for a forest that is resident on the GPU, and the host array that is to receive its votes."""

    forest: Any
    table: np.ndarray
    votes: np.ndarray

    def split(self, step: int) -> list["Rows"]:
        """Return views of `step` rows each. The last may have fewer."""
        parts = (slice(start, start + step) for start in range(0, len(self.table), step))
        return [Rows(self.forest, self.table[part], self.votes[part]) for part in parts]


class Transfer(Protocol):
    """The buffers of one batch, which one thread holds at a time."""

    def submit(self, batch: Rows) -> None:
        """Queue the batch's upload and its voting, without waiting for the votes."""

    def collect(self, batch: Rows) -> int:
        """Wait for the batch's votes, write them to `batch.votes`, and return its flaws."""

    def abandon(self) -> None:
        """After a failure, make it safe to free the buffers."""


class Batcher(NamedTuple):
    """A pool of transfers, through which up to `most_threads` threads send batches."""

    idle: list[Transfer]
    new_transfer: Callable[[], Transfer]
    n_forests: int
    most_threads: int

    def run(self, batches: Sequence[Rows]) -> set[int]:
        """Fill each batch's votes, and return the set of their flaws. A thread is started only for each full batch."""
        threads = max(min(self.most_threads, sum(batch.table.nbytes for batch in batches) // BATCH_BYTES), 1)
        return set().union(*ordered_map(self._run, [batches[first::threads] for first in range(threads)], threads))

    def _run(self, batches: Sequence[Rows]) -> set[int]:
        """Send batches from one thread, and keep a few in flight.

        One batch for each forest always fits, so a small call submits all of its batches before it waits.
        """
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
