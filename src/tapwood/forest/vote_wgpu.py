"""Count votes through wgpu: upload each forest once, and move tables in and votes out in batches."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import wgpu

from tapwood.forest.batching import BATCH_BYTES, Batcher, Rows
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.layout import (
    HAS_INFINITY,
    HAS_NAN,
    RAW_NODE,
    empty_votes,
    first_leaf,
    leaf_table,
    outputs_at_once,
    raw_nodes,
)
from tapwood.forest.programs import ceil_div
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.webgpu import WebGpu, describe_adapter, open_gpu

_WORKGROUP = 64
"""The threads in a workgroup, each of which takes one row."""
_WORD = 4
"""The bytes in a value, a vote or a batch's flaws."""
_TILE_BYTES = 32 << 10
"""The most workgroup memory for a workgroup's rows. Wider rows are read where they lie."""
_TREES_A_RUN = 32
"""The most trees that one workgroup walks."""
_NAN_RANK = 0xFFFFFFFF
"""The rank of NaN, above all others. The shader compares ranks: integers in the same order as the values."""
_CUT_SHORT = 4
"""The flaw that the shader reports if the driver ended one of its loops early."""
_BATCH_WALKS = 1 << 26
"""The most rows times trees in a batch. A desktop resets a GPU that one submission keeps busy for seconds."""
_MAX_THREADS = 4
"""The most threads that feed the GPU in one call."""
_Use = wgpu.BufferUsage


class _Resident:
    """A forest on the GPU, in as many parts as the adapter's limit on one buffer needs."""

    def __init__(self, gpu: WebGpu, forest: Forest) -> None:
        self.forest, limits, width = forest, gpu.limits, outputs_at_once(forest.n_outputs)
        most = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], (1 << 32) - 1)
        groups = limits["max-compute-workgroups-per-dimension"]
        row_bytes = _WORD * max(forest.n_features, forest.n_outputs + 1)
        nodes, leaves, starts = _ranked_nodes(forest), leaf_table(forest), forest.tree_starts()
        most_nodes = most // max(RAW_NODE.itemsize, leaves[0].nbytes)
        if row_bytes > most or forest.tree_sizes.max() > most_nodes:
            raise TapwoodError(f"a tree or a row is too large for {describe_adapter()}; use device cpu")
        self.batch_rows = min(min(most, BATCH_BYTES) // row_bytes or 1, groups * _WORKGROUP)
        self.batch_rows = min(self.batch_rows, _BATCH_WALKS // forest.n_trees)
        self._walks = ceil_div(forest.n_outputs, width)
        tile_words = _WORKGROUP * forest.n_features
        fits = _WORD * tile_words <= min(limits["max-compute-workgroup-storage-size"], _TILE_BYTES)
        self._pipeline = _pipeline(gpu.device, forest.n_features, forest.n_outputs, tile_words if fits else 1)
        self._parts = []
        for first, end in itertools.pairwise(_part_edges(starts, most_nodes, groups * _TREES_A_RUN)):
            own = leaves if forest.n_outputs == 1 else leaves[first_leaf(starts, first) : first_leaf(starts, end)]
            arrays = nodes[starts[first] : starts[end]], (starts[first:end] - starts[first]).astype(np.uint32), own
            buffers = [
                gpu.device.create_buffer_with_data(data=array.view("u1"), usage=_Use.STORAGE) for array in arrays
            ]
            self._parts.append((_bind(gpu.device, 0, [(some, some.size) for some in buffers]), end - first))

    def add_votes(self, encoder: Any, batch: Any, n_rows: int) -> None:
        """Record in `encoder` a pass over all parts of the forest. `batch` is the bind group of the rows and votes."""
        work = encoder.begin_compute_pass()
        work.set_pipeline(self._pipeline)
        work.set_bind_group(1, batch)
        for part, n_trees in self._parts:
            work.set_bind_group(0, part)
            work.dispatch_workgroups(ceil_div(n_rows, _WORKGROUP), ceil_div(n_trees, _TREES_A_RUN), self._walks)
        work.end()


class _Buffers(NamedTuple):
    """The shader's buffer, and the one that the host maps. Where host and GPU share memory, they are the same."""

    own: Any
    mapped: Any


class _Transfer:
    def __init__(self, gpu: WebGpu) -> None:
        self._gpu, self._held = gpu, dict[int, _Buffers]()

    def submit(self, batch: Rows) -> None:
        device, row_bytes, vote_bytes = self._gpu.device, batch.table.nbytes, batch.votes.nbytes + _WORD
        rows = self._reserve(row_bytes, _Use.MAP_WRITE | _Use.COPY_SRC)
        votes = self._arriving = self._reserve(vote_bytes, _Use.MAP_READ | _Use.COPY_DST)
        rows.mapped.map_sync(wgpu.MapMode.WRITE, 0, row_bytes)
        rows.mapped.write_mapped(batch.table)
        rows.mapped.unmap()
        encoder = device.create_command_encoder()
        if rows.own is not rows.mapped:
            encoder.copy_buffer_to_buffer(rows.mapped, 0, rows.own, 0, row_bytes)
        encoder.clear_buffer(votes.own, 0, vote_bytes)
        batch.forest.add_votes(
            encoder, _bind(device, 1, [(rows.own, row_bytes), (votes.own, vote_bytes)]), len(batch.table)
        )
        if votes.own is not votes.mapped:
            encoder.copy_buffer_to_buffer(votes.own, 0, votes.mapped, 0, vote_bytes)
        device.queue.submit([encoder.finish()])

    def collect(self, batch: Rows) -> int:
        buffer = self._arriving.mapped
        buffer.map_sync(wgpu.MapMode.READ, 0, batch.votes.nbytes + _WORD)
        words = np.frombuffer(buffer.read_mapped(copy=False), np.int32)
        batch.votes[:], flaws = words[:-1].reshape(batch.votes.shape), int(words[-1])
        del words
        buffer.unmap()
        if flaws & _CUT_SHORT:
            raise TapwoodError(
                f"the trees are too deep, or the rows too wide, for {describe_adapter()}; use device cpu"
            )
        return flaws

    def abandon(self) -> None:
        """Do nothing, since wgpu keeps a buffer for as long as queued work needs it."""

    def _reserve(self, size: int, for_host: int) -> _Buffers:
        """Return buffers of at least `size` bytes. `for_host` is the usage flags of the one that the host maps."""
        if for_host not in self._held or self._held[for_host].own.size < size:
            size = min(1 << (size - 1).bit_length(), self._gpu.limits["max-buffer-size"])
            make, for_shader = self._gpu.device.create_buffer, _Use.STORAGE | _Use.COPY_SRC | _Use.COPY_DST
            own = make(size=size, usage=for_shader | (for_host if self._gpu.shares_memory else 0))
            self._held[for_host] = _Buffers(own, own if self._gpu.shares_memory else make(size=size, usage=for_host))
        return self._held[for_host]


class WgpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int) -> None:
        with _explaining_failures():
            gpu = open_gpu()
            self._forests = [_Resident(gpu, forest) for forest in forests]
        self._batcher = Batcher([], functools.partial(_Transfer, gpu), len(forests), min(threads, _MAX_THREADS))

    def votes(self, tables: Sequence[np.ndarray]) -> tuple[list[np.ndarray], set[int]]:
        """Return each forest's votes for its table, and the set of flaws that the batches reported."""
        pairs = zip(self._forests, tables, strict=True)
        wholes = [Rows(some, table, empty_votes(some.forest, len(table))) for some, table in pairs]
        with _explaining_failures():
            flaws = self._batcher.run([batch for rows in wholes for batch in rows.split(rows.forest.batch_rows)])
        return [rows.votes for rows in wholes], flaws


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except wgpu.GPUError as error:
        cause = " ".join(str(error).split())[:160]
        raise TapwoodError(f"{describe_adapter()} failed ({cause}); run again with device cpu") from error


def _ranked_nodes(forest: Forest) -> np.ndarray:
    """Return raw nodes as `vote.wgsl` reads them.

    Each threshold becomes its rank. `missing_right` becomes the highest rank that goes right, which is `_NAN_RANK` only
    if missing values do.
    """
    nodes = raw_nodes(forest)
    bits = nodes["threshold"].view(np.uint32)
    size, is_split = bits & 0x7FFFFFFF, nodes["feature"] != LEAF
    bits[is_split] = np.where(bits == size, 0x80000000 + size, 0x80000000 - size)[is_split]
    nodes["missing_right"].view(np.uint32)[:] += _NAN_RANK - 1
    return nodes


def _part_edges(starts: np.ndarray, most_nodes: int, most_trees: int) -> list[int]:
    """Divide the trees into parts within both limits. Return each part's first tree, and then the number of trees."""
    edges = [0]
    while (first := edges[-1]) < len(starts) - 1:
        edges.append(
            min(int(np.searchsorted(starts, starts[first] + most_nodes, side="right")) - 1, first + most_trees)
        )
    return edges


@functools.cache
def _layouts(device: Any) -> list[Any]:
    """Return the layouts of the shader's two bind groups: a forest's buffers, and a batch's."""
    kinds = [["read-only-storage"] * 3, ["read-only-storage", "storage"]]
    return [
        device.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for number, kind in enumerate(group)
            ]
        )
        for group in kinds
    ]


def _bind(device: Any, group: int, buffers: Sequence[tuple[Any, int]]) -> Any:
    entries = [
        {"binding": number, "resource": {"buffer": buffer, "offset": 0, "size": size}}
        for number, (buffer, size) in enumerate(buffers)
    ]
    return device.create_bind_group(layout=_layouts(device)[group], entries=entries)


@functools.cache
def _pipeline(device: Any, n_features: int, n_outputs: int, tile_words: int) -> Any:
    """Compile the shader for one shape of forest. A `tile_words` of 1 means that rows are read where they lie."""
    width = outputs_at_once(n_outputs)
    constants = {
        "N_FEATURES": n_features,
        "N_OUTPUTS": n_outputs,
        "OUTPUTS": width,
        "WALKS": ceil_div(n_outputs, width),
    }
    constants |= {"TILE_WORDS": tile_words, "WORKGROUP": _WORKGROUP, "TREES_A_RUN": _TREES_A_RUN}
    constants |= {"NAN_RANK": _NAN_RANK, "HAS_NAN": HAS_NAN, "HAS_INFINITY": HAS_INFINITY, "CUT_SHORT": _CUT_SHORT}
    source = resources.files("tapwood.forest").joinpath("vote.wgsl").read_text(encoding="utf-8")
    code = "".join(f"const {name} = {value}u;\n" for name, value in constants.items()) + source
    return device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=_layouts(device)),
        compute={"module": device.create_shader_module(code=code), "entry_point": "vote"},
    )
