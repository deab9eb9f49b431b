"""Move tables to the GPU and votes back, in batches whose copies overlap the work on others."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.layout import empty_votes
from tapwood.forest.resident import ResidentForest
from tapwood.forest.tables import is_on_gpu, on_host
from tapwood.runtime.gpu import Stream, describe_gpu, explaining_failures, free_memory, pinned_bytes
from tapwood.runtime.threads import ordered_map

_BATCH_BYTES = 1 << 24
_BATCHES_IN_FLIGHT = 3  # for each thread
_MAX_THREADS = 16  # which bounds the pinned memory that one call takes
_FLAW_BYTES = np.dtype(np.int32).itemsize


class _Rows(NamedTuple):
    forest: ResidentForest
    table: np.ndarray
    votes: np.ndarray


class _Transfer:
    """A stream with a pinned buffer and a device buffer. Each buffer holds a batch's rows, votes and flaws."""

    def __init__(self) -> None:
        self.stream, self._size = Stream(), 0

    def submit(self, batch: _Rows, in_place: bool) -> None:
        row_bytes, vote_bytes = 0 if in_place else batch.table.nbytes, batch.votes.nbytes + _FLAW_BYTES
        with self.stream.queue:
            self._reserve(row_bytes + vote_bytes)
            host, device = self._host_address, self._device.data.ptr
            if not in_place:
                self._host[:row_bytes] = batch.table.reshape(-1).view(np.uint8)
                self.stream.copy(device, host, row_bytes)
            self.stream.clear(device + row_bytes, vote_bytes)
            rows, votes = batch.table.ctypes.data if in_place else device, device + row_bytes
            batch.forest.add_votes(rows, len(batch.table), votes, votes + batch.votes.nbytes)
            self.stream.copy(host + row_bytes, device + row_bytes, vote_bytes)
        self._arriving = self._host[row_bytes : row_bytes + vote_bytes].view(np.int32)

    def collect(self, batch: _Rows) -> int:
        self.stream.queue.synchronize()
        batch.votes[:] = self._arriving[:-1].reshape(batch.votes.shape)
        return int(self._arriving[-1])

    def _reserve(self, size: int) -> None:
        if size > self._size:
            size = 1 << (size - 1).bit_length()
            self._device, self._host = cupy.empty(size, np.uint8), pinned_bytes(size)
            self._size, self._host_address = size, self._host.ctypes.data


# Pinned memory is slow to allocate, so transfers outlive threads and voters. A thread takes those it needs, by GPU.
_idle_transfers: defaultdict[int, list[_Transfer]] = defaultdict(list)


class GpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int, is_raw: bool) -> None:
        self._device_id = cupy.cuda.Device().id
        self._limits = describe_gpu(self._device_id)
        self._threads = min(threads, _MAX_THREADS)
        with explaining_failures("hold the forests"):
            self._forests = [ResidentForest(forest, self._limits, is_raw) for forest in forests]
        self._batch_bytes = min(_BATCH_BYTES, free_memory() // (4 * _BATCHES_IN_FLIGHT * self._threads))

    def votes(self, tables: Sequence[Any]) -> tuple[list[Any], set[int]]:
        results: list[Any] = []
        batches: list[_Rows] = []
        with cupy.cuda.Device(self._device_id), explaining_failures("score the rows"):
            flaws = cupy.zeros(1, np.int32) if any(map(is_on_gpu, tables)) else np.zeros(1, np.int32)
            for forest, table in zip(self._forests, tables, strict=True):
                if not is_on_gpu(table):
                    results.append(empty_votes(forest.forest, len(table)))
                    batches += self._split(_Rows(forest, table, results[-1]))
                else:
                    results.append(self._vote_on_device(forest, table, flaws))
            # A thread is worth starting only for a full batch.
            threads = max(min(self._threads, sum(batch.table.nbytes for batch in batches) // _BATCH_BYTES), 1)
            found = ordered_map(self._run, [batches[first::threads] for first in range(threads)], threads)
            return results, {int(on_host(flaws)[0])}.union(*list(found))

    def _split(self, whole: _Rows) -> list[_Rows]:
        forest, table, votes = whole
        step = max(self._batch_bytes // (table.shape[1] * table.itemsize + forest.forest.n_outputs * votes.itemsize), 1)
        return [_Rows(forest, table[at : at + step], votes[at : at + step]) for at in range(0, len(table), step)]

    def _vote_on_device(self, forest: ResidentForest, table: Any, flaws: Any) -> Any:
        if table.device.id != self._device_id:
            raise ValueError(f"the table is on GPU {table.device.id}, but the forest is on GPU {self._device_id}")
        votes = empty_votes(forest.forest, len(table), cupy)
        for start in range(0, len(table), forest.rows_per_launch):
            rows = table[start : start + forest.rows_per_launch]
            forest.add_votes(rows.data.ptr, len(rows), votes[start:].data.ptr, flaws.data.ptr)
        return votes

    def _run(self, batches: list[_Rows]) -> set[int]:
        """Keep a few batches in flight. One for each forest always fits, so a small call submits all, then waits."""
        idle = _idle_transfers[self._device_id]
        window = max(_BATCHES_IN_FLIGHT, len(self._forests))
        flying: deque[tuple[_Transfer, _Rows]] = deque()
        flaws: set[int] = set()

        def land() -> None:
            transfer, batch = flying[0]
            flaws.add(transfer.collect(batch))
            idle.append(flying.popleft()[0])

        with cupy.cuda.Device(self._device_id):
            try:
                for batch in batches:
                    if len(flying) == window:
                        land()
                    transfer = _take_transfer(idle)
                    flying.append((transfer, batch))
                    transfer.submit(batch, self._limits.reads_host_memory)
                while flying:
                    land()
            finally:
                for transfer, _ in flying:  # after a failure, the GPU must finish with their buffers before they go
                    transfer.stream.queue.synchronize()
        return flaws


def _take_transfer(idle: list[_Transfer]) -> _Transfer:
    try:
        return idle.pop()
    except IndexError:
        return _Transfer()
