"""Inflate BGZF blocks on the GPU, and check each one's status, length and CRC."""

import numpy as np

from tapwood.hts import bgzf, nvcomp
from tapwood.runtime.backend import Array, Share, team_step
from tapwood.runtime.cuda_backend import CudaBackend

_COPIERS = 256
"""The number of GPU threads that copy one block's payload."""
_MOVE = np.dtype([("source", "i8"), ("target", "i8"), ("size", "i8")], align=True)
"""One payload's copy to an aligned place: its offsets before and after, and its size, all in bytes."""


def inflate(backend: CudaBackend, data: np.ndarray, blocks: bgzf.Blocks) -> Array:
    """Upload `blocks` of the host's `data`, and return their inflated text as a uint8 array on the GPU.

    A corrupt block raises `CorruptBlockError`, as in `bgzf.inflate`.
    """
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
