"""Cut a library's fragments from the templates."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import N, encode
from tapwood.simulate.draws import exponential, logistic, mix, root_key, uniform
from tapwood.simulate.settings import MAX_INSERT, MIN_INSERT, NON_DIRECTIONAL, PBAT, RRBS, SimulationSettings
from tapwood.simulate.templates import PARALOG, Segment, Templates

MAX_SPAN = 2_000
"""The most reference bases under one fragment, deletions included."""
SLIP_ROOM = MAX_INSERT // 3
"""The most template bases that one molecule may lose by slipping."""

_UNIQUE_MAPQ = 60
"""The MAPQ of a fragment whose place is not in doubt."""
_DUPLICATE_SHARE = 0.01
"""The share of molecules that are read a second time, as a flagged duplicate."""
_LEAST_WRONG_STRAND = 0.003
"""The lowest share of fragments that are converted as the other strand, whatever the settings say."""
_CHIMERA_SHARE = 0.015
"""The share of fragments that fold back on themselves."""
_LOW_MAPQ_SHARE = 0.01
"""The share of a haplotype's fragments that get a MAPQ below `_UNIQUE_MAPQ`."""
_COPIES_FIRST = {PBAT: 1.0, NON_DIRECTIONAL: 0.5}
"""The share of fragments whose read 1 is of the copied strand, in the protocols that have any."""
_MSPI = encode("CCGG")
"""The site that MspI cuts after its first base, whatever the CpG's methylation."""
_OVERHANG = 2
"""The bases, CG, that end repair fills in at each 3' end after that cut."""
_SELECTED = (40, 220)
"""The least and the most bases between two cuts that RRBS keeps."""

# These counters name the draws of a start site (the first two) and of a fragment.
_COUNT, _CROWD, _LENGTH, _STRAND, _WRONG, _CHIMERA, _FILL, _MORE_FILL, _MAPQ, _DUPLICATE, _NAME = range(11)
_COPY_FIRST = _NAME + 2
"""The counter of the draw that makes read 1 the copied strand. The one before it names a duplicate."""
_FIRST_FRAGMENT = 16
"""The counter at which a start site's own draws end and its fragments' keys begin."""


class ShearedFragments(NamedTuple):
    """A library's fragments, as arrays with an entry for each read pair."""

    name: np.ndarray
    """The 64 bits that name the pair, and are the key of its sequencing errors."""
    molecule: np.ndarray
    """The key of conversion and of PCR errors, which a duplicate shares."""
    start: np.ndarray
    """The index in the templates of the fragment's first base."""
    length: np.ndarray
    strand: np.ndarray
    """The strand, OT or OB, that read 1 runs along. In a directional library it is the original one."""
    converted_strand: np.ndarray
    """The strand as which the fragment is converted: its original one, unless it is a wrong-strand fragment."""
    junction: np.ndarray
    """The offset at which a chimera folds back on itself, or at least the length of a fragment that is no chimera."""
    filled: np.ndarray
    """The number of bases at the original strand's 3' end that end repair wrote, which are unmethylated."""
    mapq: np.ndarray
    duplicate: np.ndarray
    haplotype: np.ndarray
    """The fragment's haplotype, 1 or 2, or 0 if it comes from a paralog."""

    def take(self, which: np.ndarray) -> "ShearedFragments":
        """Return some of the fragments, chosen by a mask or by indexes."""
        return ShearedFragments(*(column[which] for column in self))


def cut_fragments(
    window: Segment, templates: Templates, start: int, end: int, settings: SimulationSettings
) -> ShearedFragments:
    """Draw the fragments that begin in a range of the contig, duplicates included. None holds an N."""
    positions = window.origin + templates.places
    may_start = (positions >= start) & (positions < end) & (templates.abundance > 0)
    digested = _digest(templates.bases) if settings.protocol == RRBS else None
    sites = np.flatnonzero(may_start if digested is None else may_start & (digested > 0))
    keys = mix(root_key(settings.seed, window.contig, f"fragments{settings.draw or ''}"), positions[sites])
    keys = mix(keys, templates.ranks[sites] * (PARALOG + 1) + templates.source[sites])
    # Each fragment has two mates, and each position two haplotypes.
    if digested is None:
        rate = settings.depth / (2 * 2 * min(settings.read_length, settings.insert_size))
        crowd = exponential(keys, _CROWD)
    else:  # All the fragments that cover a base start at one site.
        rate, crowd = settings.depth / (2 * 2), np.maximum(digested[sites] / settings.read_length, 1)
    counts = (rate * templates.abundance[sites] * crowd + uniform(keys, _COUNT)).astype(np.int64)

    first = np.repeat(sites, counts)
    serial = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    fragments = _describe(mix(np.repeat(keys, counts), _FIRST_FRAGMENT + serial), first, templates, settings)
    if digested is not None:
        fragments = fragments._replace(
            length=digested[first], junction=np.full(len(first), MAX_INSERT), filled=np.full(len(first), _OVERHANG)
        )

    unknown, final = np.cumsum(templates.bases == N), len(positions) - 1
    last, farthest = (np.minimum(first + fragments.length + extra, final) for extra in (-1, SLIP_ROOM))
    whole = (unknown[last] == unknown[first - 1]) & (templates.source[farthest] == templates.source[first])
    whole &= positions[farthest] - positions[first] < MAX_SPAN
    return _with_duplicates(fragments.take(whole))


def _digest(bases: np.ndarray) -> np.ndarray:
    """Return for each base the length of the RRBS fragment that starts there, filled-in ends included, or else 0.

    5' C|C G G . . . C c g|G 3'     The top strand's fragment runs from one cut to the next.
    3' G|g c C . . . G G C|C 5'     The bases in lower case are filled in.
    """
    cuts = 1 + np.flatnonzero((np.lib.stride_tricks.sliding_window_view(bases, len(_MSPI)) == _MSPI).all(axis=1))
    apart, lengths = np.diff(cuts), np.zeros(len(bases), np.int64)
    lengths[cuts[:-1]] = (apart + _OVERHANG) * ((apart >= _SELECTED[0]) & (apart <= _SELECTED[1]))
    return lengths


def _describe(
    keys: np.ndarray, first: np.ndarray, templates: Templates, settings: SimulationSettings
) -> ShearedFragments:
    """Draw the length, strand and artefacts of each fragment, given its key and the index of its `first` base."""
    length = np.clip(
        np.rint(settings.insert_size + settings.insert_sd * logistic(keys, _LENGTH)), MIN_INSERT, MAX_INSERT
    )
    strand = np.where(uniform(keys, _STRAND) < 0.5, OT, OB)
    filled = np.rint(settings.m_bias * (exponential(keys, _FILL) + exponential(keys, _MORE_FILL)) / 2)
    doubt = uniform(keys, _MAPQ) / np.where(templates.source[first] == PARALOG, 0.6, _LOW_MAPQ_SHARE)
    return ShearedFragments(
        name=mix(keys, _NAME),
        molecule=keys,
        start=first,
        length=length.astype(np.int64),
        strand=strand ^ (uniform(keys, _COPY_FIRST) < _COPIES_FIRST.get(settings.protocol, 0)),
        converted_strand=strand ^ (uniform(keys, _WRONG) < max(settings.chemistry.wrong_strand, _LEAST_WRONG_STRAND)),
        junction=(length * np.minimum(uniform(keys, _CHIMERA) / _CHIMERA_SHARE, 1)).astype(np.int64),
        filled=filled.astype(np.int64),
        mapq=(_UNIQUE_MAPQ * np.minimum(doubt, 1)).astype(np.uint8),
        duplicate=np.zeros(len(keys), bool),
        haplotype=(templates.source[first] + 1) % (PARALOG + 1),
    )


def _with_duplicates(fragments: ShearedFragments) -> ShearedFragments:
    copies = fragments.take(uniform(fragments.molecule, _DUPLICATE) < _DUPLICATE_SHARE)
    copies = copies._replace(name=mix(copies.molecule, _NAME + 1), duplicate=~copies.duplicate)
    return ShearedFragments(*(np.concatenate(columns) for columns in zip(fragments, copies, strict=True)))
