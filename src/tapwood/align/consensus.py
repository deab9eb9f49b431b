"""Let the copies of a read judge the bases of the one that is kept.

Copies have one molecule's name in `MOLECULE`, and one alignment. Their consensus is written as the kept read's
qualities: a base that they confirm becomes surer, and one that they outvote gets a quality at which no caller uses it.
Its bases stay as they were read, so its `NM` and `MD` remain true.
"""

from typing import NamedTuple

import numpy as np

from tapwood.hts.bgzf import read_i32, read_u16, read_u32
from tapwood.reads import records as bam
from tapwood.reads.molecules import molecule_id
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.bits import mixed, shift_right
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

_LOWEST, _HIGHEST = 2, 45
"""The range of a consensus's qualities. Copies share any error from before the first round of PCR, so none is surer."""
_MOST_COPIES = 32
"""This many copies of a read are heard at most."""
_SAME_READ = bam.READ2 | bam.REVERSE | bam.SECONDARY | bam.SUPPLEMENTARY


class _Grouped(NamedTuple):
    """Some records in order of their keys. Those of one key are copies, unless it is 0."""

    keys: np.ndarray
    starts: np.ndarray


def write_consensus(backend: Backend, data: Array, starts: Array) -> None:
    """Rewrite the qualities of the records at `starts` that are no duplicates. They must hold all their copies."""
    keys = backend.empty(len(starts), np.int64)
    backend.launch(_list_keys, len(starts), data, starts, keys)
    order = backend.argsort(keys)
    backend.launch(_judge, len(starts), data, _Grouped(backend.take(keys, order), backend.take(starts, order)))


@step
def _list_keys(share: Share, data: np.ndarray, starts: np.ndarray, keys: np.ndarray) -> None:
    for number in range(share.first, share.end):
        record = starts[number]
        molecule, length = molecule_id(data, record), read_u32(data, record + bam.SEQ_LENGTH)
        key = mixed(mixed(molecule + (read_u16(data, record + bam.FLAG) & _SAME_READ)) + length)
        key = mixed(key + read_i32(data, record + bam.POSITION))
        cigar, operations = bam.find_cigar(data, record)
        for index in range(operations):
            key = mixed(key + read_u32(data, cigar + 4 * index))
        has_qualities = length > 0 and data[bam.tags_start(data, record) - length] != bam.NO_QUALITY
        keys[number] = shift_right(key, 2) + 1 if molecule >= 0 and has_qualities else 0


@step
def _judge(share: Share, data: np.ndarray, grouped: _Grouped) -> None:
    for number in range(share.first, share.end):
        key, record = grouped.keys[number], grouped.starts[number]
        if key == 0 or not _is_kept(data, record):
            continue
        first = count_below(grouped.keys, key)
        copies = grouped.starts[first : min(count_below(grouped.keys, key + 1), first + _MOST_COPIES)]
        length = wide(read_u32(data, record + bam.SEQ_LENGTH))
        for offset in range(length if len(copies) > 1 else 0):
            at = bam.tags_start(data, record) - length + offset
            own = bam.base_code(data, bam.seq_start(data, record), offset)
            lead = wide(data[at]) + _lead_of(data, copies, wide(own), offset, length)
            data[at] = min(max(lead, _LOWEST), max(_HIGHEST, data[at]))


@shared
def _is_kept(data: np.ndarray, record: int) -> bool:
    return not read_u16(data, record + bam.FLAG) & bam.DUPLICATE


@shared
def _lead_of(data: np.ndarray, copies: np.ndarray, own: int, offset: int, length: int) -> int:
    """Return the summed qualities of the duplicates that show a base, less those of the duplicates that do not."""
    lead = wide(0)
    for record in copies:
        if not _is_kept(data, record):
            code = bam.base_code(data, bam.seq_start(data, record), offset)
            quality = wide(data[bam.tags_start(data, record) - length + offset]) * (code & code - 1 == 0)
            lead += quality if code == own else -quality
    return lead
