"""Count votes through CUDA. A table on the GPU is read in place, and one on the host goes through pinned buffers."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from tapwood.forest.batching import BATCH_BYTES, BATCHES_IN_FLIGHT, Batcher, Rows, Transfer
from tapwood.forest.ensemble import Forest
from tapwood.forest.layout import empty_votes
from tapwood.forest.resident import ResidentForest
from tapwood.forest.tables import is_on_gpu, on_host
from tapwood.runtime.gpu import Stream, describe_gpu, explaining_failures, free_memory, pinned_bytes

_MAX_THREADS = 16
"""The most threads that feed the GPU in one call, which bounds the pinned memory that the call takes."""
_WORD = np.dtype(np.int32).itemsize
"""The bytes in a value, a vote or a batch's flaws."""


class _Transfer:
    """A stream with a pinned buffer and a device buffer. Each buffer holds a batch's rows, votes and flaws."""

    def __init__(self, device_id: int) -> None:
        self._device_id, self._size = device_id, 0
        with cupy.cuda.Device(device_id):
            self.stream = Stream()

    def submit(self, batch: Rows) -> None:
        in_place = batch.forest.limits.reads_host_memory
        row_bytes, vote_bytes = 0 if in_place else batch.table.nbytes, batch.votes.nbytes + _WORD
        with cupy.cuda.Device(self._device_id), self.stream.queue:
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

    def collect(self, batch: Rows) -> int:
        self.stream.queue.synchronize()
        batch.votes[:] = self._arriving[:-1].reshape(batch.votes.shape)
        return int(self._arriving[-1])

    def abandon(self) -> None:
        self.stream.queue.synchronize()

    def _reserve(self, size: int) -> None:
        """Make both buffers hold at least `size` bytes. They grow by powers of two."""
        if size > self._size:
            size = 1 << (size - 1).bit_length()
            self._device, self._host = cupy.empty(size, np.uint8), pinned_bytes(size)
            self._size, self._host_address = size, self._host.ctypes.data


# Pinned memory is slow to allocate, so transfers outlive threads and voters. A thread takes those it needs, by GPU.
_idle_transfers: defaultdict[int, list[Transfer]] = defaultdict(list)


class GpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int, is_raw: bool) -> None:
        self._device_id = cupy.cuda.Device().id
        limits, threads = describe_gpu(self._device_id), min(threads, _MAX_THREADS)
        new_transfer = functools.partial(_Transfer, self._device_id)
        self._batcher = Batcher(_idle_transfers[self._device_id], new_transfer, len(forests), threads)
        with explaining_failures("hold the forests"):
            self._forests = [ResidentForest(forest, limits, is_raw) for forest in forests]
        self._batch_bytes = min(BATCH_BYTES, free_memory() // (4 * BATCHES_IN_FLIGHT * threads))

    def votes(self, tables: Sequence[Any]) -> tuple[list[Any], set[int]]:
        """Return each forest's votes for its table, on the GPU if the table is there, and the set of flaws found."""
        results: list[Any] = []
        batches: list[Rows] = []
        with cupy.cuda.Device(self._device_id), explaining_failures("score the rows"):
            flaws = cupy.zeros(1, np.int32) if any(map(is_on_gpu, tables)) else np.zeros(1, np.int32)
            for forest, table in zip(self._forests, tables, strict=True):
                if not is_on_gpu(table):
                    results.append(empty_votes(forest.forest, len(table)))
                    batches += Rows(forest, table, results[-1]).split(self._batch_rows(forest.forest))
                else:
                    results.append(self._vote_on_device(forest, table, flaws))
            return results, self._batcher.run(batches) | {int(on_host(flaws)[0])}

    def _batch_rows(self, forest: Forest) -> int:
        return max(self._batch_bytes // (_WORD * (forest.n_features + forest.n_outputs)), 1)

    def _vote_on_device(self, forest: ResidentForest, table: Any, flaws: Any) -> Any:
        if table.device.id != self._device_id:
            raise ValueError(f"the table is on GPU {table.device.id}, but the forest is on GPU {self._device_id}")
        votes = empty_votes(forest.forest, len(table), cupy)
        for start in range(0, len(table), forest.rows_per_launch):
            rows = table[start : start + forest.rows_per_launch]
            forest.add_votes(rows.data.ptr, len(rows), votes[start:].data.ptr, flaws.data.ptr)
        return votes
