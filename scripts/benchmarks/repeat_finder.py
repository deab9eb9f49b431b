"""Find Alus and duplications in a sequence by its k-mers, without any aligner."""

from pathlib import Path

import numba
import numpy as np

from tapwood.genome.bases import N, T, encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.runtime.files import write_text
from tapwood.runtime.jit import wide

_ALU = (
    "GGCCGGGCGCGGTGGCTCACGCCTGTAATCCCAGCACTTTGGGAGGCCGAGGCGGGCGGATCACGAGGTCAGGAGATCGAGACCATCCTGGCTAACACGG"
    "TGAAACCCCGTCTCTACTAAAAATACAAAAAATTAGCCGGGCGTGGTGGCGGGCGCCTGTAGTCCCAGCTACTCGGGAGGCTGAGGCAGGAGAATGGCGT"
    "GAACCCGGGAGGCGGAGCTTGCAGTGAGCCGAGATCGCGCCACTGCACTCCAGCCTGGGCGACAGAGCGAGACTCCGTCTC"
)
"""The consensus of the AluY family."""
_ALU_K = 11
_ALU_GAP = 80
"""The most bases between two matches to the consensus that belong to one element."""
_ALU_MATCHES = 15
"""The fewest matching k-mers in an element."""
_COPY_K = 31
_SAMPLING = 8
"""One k-mer in this many, chosen by its hash, is counted in the search for duplications."""
_WINDOW = 1_000
_COPIED_SHARE = 0.5
"""A window is duplicated if this share of its k-mers occur again, as they do beside a copy that is 98% identical."""
_NO_KMER = -1


@numba.njit(nogil=True)
def canonical_kmers(bases: np.ndarray, k: int) -> np.ndarray:
    """For each position, the lesser code of the k-mer that starts there and its reverse complement, or `_NO_KMER`."""
    kmers, forward, reverse, known = np.full(len(bases), _NO_KMER, np.int64), 0, 0, 0
    for at in range(len(bases)):
        known = 0 if bases[at] == N else known + 1
        base = wide(bases[at]) & T
        forward, reverse = (forward << 2 | base) & ((1 << 2 * k) - 1), reverse >> 2 | (T - base) << 2 * (k - 1)
        if known >= k:
            kmers[at - k + 1] = min(forward, reverse)
    return kmers


def find_alus(bases: np.ndarray) -> np.ndarray:
    """The start and end of each run of Alus, with the shape (runs, 2). Many of the oldest are missed."""
    is_alu = np.zeros(4**_ALU_K + 1, bool)  # The last entry stands for `_NO_KMER`.
    is_alu[canonical_kmers(encode(_ALU), _ALU_K)[: 1 - _ALU_K]] = True
    matches = np.flatnonzero(is_alu[canonical_kmers(bases, _ALU_K)])
    runs = np.split(matches, np.flatnonzero(np.diff(matches) > _ALU_GAP) + 1)
    return np.array([(run[0], run[-1] + _ALU_K) for run in runs if len(run) >= _ALU_MATCHES], np.int64).reshape(-1, 2)


def find_duplications(reference: Reference) -> Regions:
    """The windows that have a close copy anywhere: segmental duplications, and also young L1s and satellites."""
    places, sampled = {}, {}
    for contig, length in reference.lengths.items():
        kmers = canonical_kmers(reference.fetch(contig, 0, length), _COPY_K)
        places[contig] = np.flatnonzero((kmers != _NO_KMER) & (kmers % 1_000_003 % _SAMPLING == 0))
        sampled[contig] = kmers[places[contig]]
    _, which, counts = np.unique(np.concatenate(list(sampled.values())), return_inverse=True, return_counts=True)
    copied = np.split(counts[which] > 1, np.cumsum([len(each) for each in places.values()])[:-1])
    found = {}
    for (contig, at), is_copied in zip(places.items(), copied, strict=True):
        starts = _WINDOW * np.flatnonzero(
            np.bincount(at // _WINDOW, is_copied) > _COPIED_SHARE * np.bincount(at // _WINDOW)
        )
        found[contig] = np.column_stack([starts, np.minimum(starts + _WINDOW, reference.lengths[contig])])
    return Regions(found)


def repeats_of(reference: Reference) -> tuple[Regions, Regions]:
    """The Alus and the duplications, which are kept as BED files beside the reference."""
    alus, duplications = (reference.path.with_name(f"{name}.bed") for name in ("alus", "duplications"))
    if not duplications.exists():
        lengths = reference.lengths.items()
        _write_bed(Regions({name: find_alus(reference.fetch(name, 0, length)) for name, length in lengths}), alus)
        _write_bed(find_duplications(reference), duplications)
    return read_bed(alus, reference), read_bed(duplications, reference)


def _write_bed(regions: Regions, path: Path) -> None:
    write_text(path, "".join(f"{name}\t{start}\t{end}\n" for name in regions for start, end in regions[name].tolist()))
