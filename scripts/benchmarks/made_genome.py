"""Make a reference of any size that is as repetitive as a human's, from a little real sequence.

The genome is the real sequence, end to end, as many times as it takes: 52 times chromosome 20 for 3.1 Gb.

- The real sequence's repeats, which are the blocks that are rich in frequent 15-mers, are kept in every copy, and each
  is mutated afresh by 1 to 6%. So Alus, L1s and tandem repeats have their real density and structure, and their
  families grow with the genome. That gives about a million Alus.
- All the rest is drawn again, from a Markov chain of order 5. There is a chain for each class of GC content and one
  for CpG islands, and a block uses that of its real sequence. So CpGs are depleted, and islands stay where they were.
- What an assembled chromosome 20 is short of is then written over that: an array of alpha-like satellite in each
  contig, a young family of truncated L1-like elements, perfect tandem repeats, and segmental duplications between any
  two places. Their shares are set so that about 5% of 2x150 reads have no one best place.
"""

import itertools
import os
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from repeat_finder import canonical_kmers

from tapwood.genome.bases import LETTERS, C, G, N
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import ordered_map

_MEGABASES = (
    248,
    242,
    198,
    190,
    182,
    171,
    159,
    145,
    138,
    134,
    135,
    133,
    114,
    107,
    102,
    90,
    83,
    80,
    59,
    64,
    47,
    51,
    156,
    57,
)
"""The lengths of the human chromosomes, to which the contigs' lengths are proportional."""
_LINE = 60
_TELOMERE = 1_000
"""The Ns at each end of a contig."""
_PIECE = _LINE << 16
"""The bases in a thread's unit of work."""

_BLOCK = 64
"""The bases of real sequence that are classed together."""
_REPEAT_K, _FREQUENT, _REPEAT_SHARE = 15, 6, 0.25
"""A block is a repeat if this share of its k-mers occur at least `_FREQUENT` times in the real sequence."""
_GC_EDGES = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
_ISLAND_CPGS = 0.05
"""A block is in an island if it and its neighbours have this many CpGs a base."""
_ISLAND, _REPEAT = len(_GC_EDGES) + 1, len(_GC_EDGES) + 2
"""The kinds of block that follow the classes of GC content."""
_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
"""Where each of four packed bases lies in its byte."""
_CONTEXTS = 4**5
_REPEAT_DIVERGENCE = 0.01, 0.06
_INDEL_SHARE = 0.08
"""The share of mutations that add or remove a base."""

_SATELLITE_SHARE, _MONOMER = 0.02, 171
_MONOMER_DIVERGENCE, _ARRAY_DIVERGENCE = 0.15, 0.0005
"""How far a monomer is from the family's first, and a higher-order unit from the earlier one that it copies."""
_L1_SHARE, _L1_LENGTH = 0.01, 6_000
_L1_DIVERGENCE = 0.001, 0.03
_TANDEM_STEP = 20_000
"""The mean bases between two added tandem repeats."""
_DUPLICATED_SHARE = 0.025
_DUPLICATION_LENGTHS = 2_000, 100_000
_DUPLICATION_DIVERGENCE = 0.00002, 0.05
"""The range in which the logarithm of a duplication's divergence is even."""

_compiled = numba.njit(nogil=True, cache=True, error_model="numpy")


class Source(NamedTuple):
    """Real sequence, without Ns, and what has been learnt of it."""

    bases: np.ndarray
    kinds: np.ndarray
    """For each block, its class of GC content, `_ISLAND` or `_REPEAT`."""
    chains: np.ndarray
    """The cumulative chances of A, C and G, with the shape (kinds, `_CONTEXTS`, 3)."""

    def first(self, bases: int) -> "Source":
        return Source(self.bases[: bases // _BLOCK * _BLOCK], self.kinds[: bases // _BLOCK], self.chains)


def pack_source(real: np.ndarray, path: Path) -> None:
    """Class some real sequence, and save it at 2 bits a base, so that it is small enough to carry."""
    bases = real[real != N]
    bases = bases[: len(bases) // _BLOCK * _BLOCK]
    is_cpg = np.append((bases[:-1] == C) & (bases[1:] == G), False)
    gc, cpgs = (np.convolve(_by_block(each), np.ones(5) / 5, "same") for each in ((bases == C) | (bases == G), is_cpg))
    kinds = np.where(cpgs >= _ISLAND_CPGS, _ISLAND, np.searchsorted(_GC_EDGES, gc)).astype(np.uint8)
    kinds[_by_block(_is_frequent(canonical_kmers(bases, _REPEAT_K))) >= _REPEAT_SHARE] = _REPEAT
    counts = _count_transitions(bases, kinds).cumsum(axis=2)
    packed = np.bitwise_or.reduce(bases.reshape(-1, 4) << _SHIFTS, axis=1)
    with whole_file(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, packed=packed, kinds=kinds, chains=(counts[..., :3] / counts[..., 3:]).astype("f4"))


def load_source(path: Path) -> Source:
    with np.load(path) as file:
        bases = (file["packed"][:, None] >> _SHIFTS & 3).ravel()
        return Source(bases, file["kinds"], file["chains"])


def _by_block(flags: np.ndarray) -> np.ndarray:
    return flags.reshape(-1, _BLOCK).mean(axis=1)


@_compiled
def _is_frequent(kmers: np.ndarray) -> np.ndarray:
    counts = np.zeros(4**_REPEAT_K + 1, np.uint8)  # The last entry takes the positions that have no k-mer.
    for kmer in kmers:
        counts[kmer] = min(counts[kmer] + 1, _FREQUENT)
    return counts[kmers] == _FREQUENT


@_compiled
def _count_transitions(bases: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    counts, context = np.ones((_REPEAT + 1, _CONTEXTS, 4)), 0
    for at, base in enumerate(bases):
        counts[kinds[at // _BLOCK], context, base] += 1
        context = (4 * context + base) % _CONTEXTS
    return counts


def make_genome(source: Source, size: int, threads: int) -> dict[str, np.ndarray]:
    """The base codes of 24 contigs, which have about `size` bases in all. They are the same for any `threads`."""
    edges = np.cumsum([0, *(size * share // sum(_MEGABASES) for share in _MEGABASES)])
    genome = np.empty(edges[-1], np.uint8)

    def draw(start: int) -> None:
        _draw_piece(*source, start, genome[start : start + _PIECE])

    list(ordered_map(draw, range(0, len(genome), _PIECE), threads))
    _add_young_repeats(genome, edges)
    contigs = {f"chr{number}": genome[start:end] for number, (start, end) in enumerate(itertools.pairwise(edges), 1)}
    for bases in contigs.values():
        bases[:_TELOMERE] = bases[-_TELOMERE:] = N
    return contigs


@_compiled
def _draw_piece(bases: np.ndarray, kinds: np.ndarray, chains: np.ndarray, start: int, out: np.ndarray) -> None:
    np.random.seed(start // _PIECE)
    done = context = 0
    while done < len(out):
        first = last = (start + done) // _BLOCK % len(kinds)
        while last < len(kinds) and kinds[last] == kinds[first]:
            last += 1
        run = out[done : done + (last - first) * _BLOCK]
        if kinds[first] == _REPEAT:
            _copy_mutated(bases[first * _BLOCK : last * _BLOCK], run, np.random.uniform(*_REPEAT_DIVERGENCE))
        else:
            chain = chains[kinds[first]]
            for at in range(len(run)):
                draw = np.random.random()
                base = (draw > chain[context, 0]) + (draw > chain[context, 1]) + (draw > chain[context, 2])
                run[at], context = base, (4 * context + base) & (_CONTEXTS - 1)
        done += len(run)


@_compiled
def _copy_mutated(original: np.ndarray, out: np.ndarray, rate: float) -> None:
    """Fill `out` with a mutated copy, which begins again if the original runs out. No substitution makes a CpG."""
    read, wait = 0, int(np.random.exponential(1 / rate))
    for at in range(len(out)):
        read = read if read < len(original) else 0
        base, step = np.int64(original[read]), 1
        if wait == 0:
            draw, wait = np.random.random(), 1 + int(np.random.exponential(1 / rate))
            if draw < _INDEL_SHARE:
                step = 0 if draw < _INDEL_SHARE / 2 else 2
            else:
                other = base ^ (2 if draw < 0.7 else 1 if draw < 0.85 else 3)  # Two in three are transitions.
                ends_cpg = other == G and at > 0 and out[at - 1] == C
                starts_cpg = other == C and read + 1 < len(original) and original[read + 1] == G
                base = base if ends_cpg or starts_cpg else other
        out[at], read, wait = base, read + step, wait - 1


@_compiled
def _log_uniform(least: float, most: float) -> float:
    return least * (most / least) ** np.random.random()


@_compiled
def _somewhere(genome: np.ndarray, length: int) -> np.ndarray:
    start = int(np.random.random() * (len(genome) - length))
    return genome[start : start + length]


@_compiled
def _write_satellite(monomer: np.ndarray, array: np.ndarray) -> None:
    """Write a higher-order unit of several monomers, and then copies, each of some earlier one."""
    unit = _MONOMER * np.random.randint(4, 17)
    for start in range(0, min(unit, len(array)), _MONOMER):
        _copy_mutated(monomer, array[start : start + _MONOMER], _MONOMER_DIVERGENCE)
    for start in range(unit, len(array), unit):
        parent = unit * np.random.randint(0, start // unit)
        _copy_mutated(array[parent : parent + unit], array[start : start + unit], _ARRAY_DIVERGENCE)


@_compiled
def _add_young_repeats(genome: np.ndarray, edges: np.ndarray) -> None:
    np.random.seed(len(genome) % 2**31)
    element, monomer, left = _somewhere(genome, _L1_LENGTH).copy(), _somewhere(genome, _MONOMER).copy(), _L1_SHARE
    while left > 0:
        length = min(int(_log_uniform(300.0, 1.5 * _L1_LENGTH)), _L1_LENGTH)
        _copy_mutated(element[-length:], _somewhere(genome, length), _log_uniform(*_L1_DIVERGENCE))
        left -= length / len(genome)
    for _ in range(len(genome) // _TANDEM_STEP):
        motif = _somewhere(genome, int(_log_uniform(1.0, 60.0))).copy()
        _copy_mutated(motif, _somewhere(genome, int(len(motif) ** 0.7 * _log_uniform(12.0, 40.0))), 0.002)
    for contig in range(len(edges) - 1):
        length = edges[contig + 1] - edges[contig]
        start = edges[contig] + length // 3
        _write_satellite(monomer, genome[start : start + int(_SATELLITE_SHARE * length)])
    left = _DUPLICATED_SHARE
    while left > 0:
        length = min(int(_log_uniform(*_DUPLICATION_LENGTHS)), len(genome) // 100)
        original = _somewhere(genome, length).copy()
        if np.random.random() < 0.5:
            for at, base in enumerate(original.copy()):
                original[length - 1 - at] = 3 - base
        _copy_mutated(original, _somewhere(genome, length), _log_uniform(*_DUPLICATION_DIVERGENCE))
        left -= length / len(genome)


def write_fasta(contigs: dict[str, np.ndarray], path: Path, threads: int) -> None:
    """Write a plain FASTA and its `.fai`."""
    letters, entries, pieces, offset = np.frombuffer(LETTERS.encode(), np.uint8), [], [], 0
    with whole_file(path) as partial, partial.open("wb") as file:
        for name, bases in contigs.items():
            offset += os.pwrite(file.fileno(), f">{name}\n".encode(), offset)
            entries.append(f"{name}\t{len(bases)}\t{offset}\t{_LINE}\t{_LINE + 1}\n")
            pieces += [(bases[at : at + _PIECE], offset + at + at // _LINE) for at in range(0, len(bases), _PIECE)]
            offset += len(bases) - len(bases) // -_LINE

        def write(piece: tuple[np.ndarray, int]) -> None:
            text = _lines(piece[0], letters)
            if os.pwrite(file.fileno(), text.data, piece[1]) < len(text):
                raise SystemExit(f"{path}: the disk is full")

        list(ordered_map(write, pieces, threads))
    Path(f"{path}.fai").write_text("".join(entries))


@_compiled
def _lines(bases: np.ndarray, letters: np.ndarray) -> np.ndarray:
    text = np.full(len(bases) - len(bases) // -_LINE, ord("\n"), np.uint8)
    for line, start in enumerate(range(0, len(bases), _LINE)):
        for at in range(start, min(start + _LINE, len(bases))):
            text[at + line] = letters[bases[at]]
    return text
