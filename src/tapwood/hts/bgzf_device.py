"""Inflate and deflate BGZF blocks on a back end's device: by libdeflate on the CPU, and by nvCOMP on the GPU."""

from collections.abc import Callable
from typing import cast

import numpy as np

from tapwood.hts import bgzf, nvcomp
from tapwood.runtime.backend import Array, Backend, Share, step, team_step
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.jit import wide

_LEVEL = 1
"""The level at which libdeflate compresses, which is its fastest."""
_COPIERS = 256
"""The number of GPU threads that copy one block's payload."""
_MOVE = np.dtype([("source", "i8"), ("target", "i8"), ("size", "i8")], align=True)
"""One payload's copy to an aligned place: its offsets before and after, and its size, all in bytes."""


def inflate(backend: Backend, data: np.ndarray, blocks: bgzf.Blocks) -> Array:
    """Upload `blocks` of the host's `data`, and return their inflated text as a uint8 array on the device.

    A block with a wrong length or CRC raises `CorruptBlockError`, as in `bgzf.inflate`.
    """
    if backend.is_gpu:
        return _inflate_on_gpu(cast(CudaBackend, backend), data, blocks)
    bgzf.inflate(data, blocks, text := np.empty(blocks.inflated[-1], np.uint8))
    return text


def deflate(
    backend: Backend, text: Array, block_text: int, is_kept: bool, new_buffer: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Do as `bgzf.compress` does with text on the device, and return the blocks on the host, in a `new_buffer`.

    `block_text` must be a multiple of `nvcomp.ALIGNMENT`. Blocks that are not to be kept may be made faster and larger.
    """
    if not backend.is_gpu or not len(text):
        return bgzf.compress(backend.download(text), _LEVEL, block_text)
    deflated = nvcomp.deflate(cast(CudaBackend, backend), text, block_text, is_kept)
    sizes = backend.empty(len(deflated.sizes), np.int64)
    backend.launch(_measure_blocks, len(sizes), deflated, sizes)
    if backend.largest(sizes) > bgzf.MAX_BLOCK:  # nvCOMP failed, or made of random bytes more than a block holds.
        return bgzf.compress(backend.download(text), _LEVEL, block_text)
    starts, total = backend.scan(sizes)
    out = backend.empty(total, np.uint8)
    backend.launch(_frame_blocks, len(sizes), deflated, len(text), block_text, starts, out)
    return backend.download_bytes(out, new_buffer), backend.download(starts)


def _inflate_on_gpu(backend: CudaBackend, data: np.ndarray, blocks: bgzf.Blocks) -> Array:
    frames, sizes = bgzf.frames(data, blocks), np.diff(blocks.inflated)
    for empty in np.flatnonzero(sizes == 0):  # nvCOMP does not promise to take these, and they are rare
        bgzf.inflate(data, bgzf.Blocks(blocks.compressed[empty : empty + 2], np.zeros(2, np.int64)), data[:0])
    full = np.flatnonzero(sizes)
    text = backend.zeros(blocks.inflated[-1], np.uint8)  # nvCOMP reads whole words of it, partly written ones too
    if not len(full):
        return text

    moves = np.empty(len(full), _MOVE)
    moves["source"], moves["size"] = frames.payloads[full], frames.sizes[full]
    ends = np.cumsum(-(-moves["size"] // nvcomp.ALIGNMENT) * nvcomp.ALIGNMENT)
    moves["target"] = np.append(0, ends[:-1])
    aligned = backend.zeros(ends[-1] + nvcomp.ALIGNMENT, np.uint8)
    backend.launch(_align, len(moves), backend.upload(data), backend.upload(moves), aligned)

    sources, targets = backend.address(aligned) + moves["target"], backend.address(text) + blocks.inflated[full]
    found = nvcomp.inflate(backend, nvcomp.Payloads(sources, moves["size"], targets, sizes[full]))
    bad = (found.statuses != 0) | (found.sizes != sizes[full]) | (found.crcs != frames.crcs[full])
    if bad.any():
        raise bgzf.CorruptBlockError(int(blocks.compressed[full[bad.argmax()]]))
    return text


@team_step(_COPIERS)
def _align(share: Share, data: np.ndarray, moves: np.ndarray, aligned: np.ndarray) -> None:
    """Copy each payload from `data` to an offset in `aligned` that is a multiple of `nvcomp.ALIGNMENT`."""
    for move in moves[share.first : share.end]:
        source, target = move["source"], move["target"]
        for i in range(share.member, move["size"], share.team):
            aligned[target + i] = data[source + i]


@step
def _measure_blocks(share: Share, deflated: nvcomp.Deflated, sizes: np.ndarray) -> None:
    for block in range(share.first, share.end):
        sizes[block] = bgzf.FRAME_SIZE + (bgzf.MAX_BLOCK if deflated.statuses[block] else deflated.sizes[block])


@team_step(_COPIERS)
def _frame_blocks(
    share: Share, deflated: nvcomp.Deflated, text_size: int, block_text: int, starts: np.ndarray, out: np.ndarray
) -> None:
    for block in range(share.first, share.end):
        source, target, size = block * deflated.stride, starts[block] + bgzf.HEADER_SIZE, deflated.sizes[block]
        for i in range(share.member, size, share.team):
            out[target + i] = deflated.payloads[source + i]
        if share.member == 0:
            inflated = min(block_text, text_size - block * block_text)
            bgzf.put_frame(out, starts[block], size, wide(deflated.crcs[block]), inflated)
