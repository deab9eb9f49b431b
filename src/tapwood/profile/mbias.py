"""M-bias: methylation by a base's distance from the nearer end of its read, and the end masks that remove it.

A base is compared with the other fragments at its own cytosine. So it matters little which CpGs a distance happened
to sample, even in amplicons, where each distance is one CpG.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import C, G
from tapwood.reads.cells import AGREED, FROM_SECOND, base_of
from tapwood.reads.cigar import locate
from tapwood.reads.pileup import Pileup, cell_at
from tapwood.reads.records import REVERSE
from tapwood.reads.settings import MAX_MASK
from tapwood.reads.strands import is_read2
from tapwood.runtime.jit import kernel, shared, wide

STRANDS = ("OT", "OB")
ENDS = ("read1_5prime", "read1_3prime", "read2_5prime", "read2_3prime")
"""In the order of an `EndMask`."""

SUMS = np.dtype([("bases", "f8"), ("converted", "f8"), ("excess", "f8"), ("squares", "f8")])
"""Of the bases at one distance. A base's excess is 1 if converted, else 0, less the β of its cytosine."""
SHAPE = (2, len(ENDS), MAX_MASK)
"""By the strand, the end and the distance from it."""

Curves = dict[str, dict[str, dict[str, list]]]
"""By the names of the strand and the end: `bases` and `beta` at each distance."""

_TOLERANCE = 0.03
"""A smaller shift of β is not worth the lost bases."""
_TOLERATED_SIGMAS, _SIGMAS = 1.5, 5
"""Standard errors: the noise allowed at one distance, and the shift that a whole run must show."""
_FEWEST_BASES = 20
_TAIL_DIVISOR = 4
"""A fading bias gets a mask that is wider by a quarter."""
_SPANS_BACK = 64
"""How many of the spans with the same start are searched for a copy."""

_SEEN = np.dtype([("cpg", "i4"), ("distance", "i4"), ("strand", "u1"), ("end", "u1"), ("converted", "u1")], align=True)


class _Sightings(NamedTuple):
    """`seen` has a row for each base of a read at a CpG; `fragments` is by CpG, strand and conversion."""

    seen: np.ndarray
    fragments: np.ndarray


def tally_ends(pileup: Pileup) -> np.ndarray:
    """`SUMS` of `SHAPE`."""
    bases, spans = pileup.reference.bases, pileup.spans
    cpgs = pileup.reference.origin + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    firsts, ends = np.searchsorted(cpgs, spans["start"]), np.searchsorted(cpgs, spans["end"])
    found = _Sightings(np.empty(2 * (ends - firsts).sum(), _SEEN), np.zeros((len(cpgs), 2, 2), np.int64))
    seen = found.seen[: _observe(pileup, cpgs, firsts, ends, found)]

    converted, depth = found.fragments[..., 1], found.fragments.sum(axis=2)
    # One fragment's worth of the mean stands in where a cytosine has no other.
    mean = converted.sum(axis=0) / np.maximum(depth.sum(axis=0), 1)
    site = seen["cpg"], seen["strand"]
    excess = seen["converted"] - (converted[site] - seen["converted"] + mean[site[1:]]) / depth[site]

    sums = np.zeros(SHAPE, SUMS)
    places = np.ravel_multi_index((seen["strand"], seen["end"], seen["distance"]), SHAPE, mode="clip")
    for name, weights in (
        ("bases", None),
        ("converted", seen["converted"]),
        ("excess", excess),
        ("squares", excess**2),
    ):
        sums[name] = np.bincount(places, weights, sums.size).reshape(SHAPE)
    return sums


def add_sums(total: np.ndarray, more: np.ndarray) -> None:
    total.view(np.float64)[...] += more.view(np.float64)


def needed_masks(sums: np.ndarray) -> dict[str, list[int]]:
    """By the strand's name."""
    return {
        name: [_biased_bases(end, mate) for mate in strand.reshape(2, 2, -1) for end in mate]
        for name, strand in zip(STRANDS, sums, strict=True)
    }


def curves(sums: np.ndarray) -> Curves:
    """β at each distance, as it would be had each distance sampled the same CpGs."""
    return {
        name: dict(zip(ENDS, (_curve(end, mate) for mate in strand.reshape(2, 2, -1) for end in mate), strict=True))
        for name, strand in zip(STRANDS, sums, strict=True)
    }


def _curve(end: np.ndarray, mate: np.ndarray) -> dict[str, list]:
    end = end[: len(np.trim_zeros(end["bases"], "b"))]
    level = (mate["converted"].sum() - mate["excess"].sum()) / max(mate["bases"].sum(), 1)
    betas = np.clip(level + end["excess"] / np.maximum(end["bases"], 1), 0, 1).round(4)
    return {
        "bases": end["bases"].astype(int).tolist(),
        "beta": np.where(end["bases"] > 0, betas, np.array(None)).tolist(),
    }


def _biased_bases(end: np.ndarray, mate: np.ndarray) -> int:
    """How many bases at one end differ from the middle of the read, visibly and beyond chance.

    The run chosen is the one whose shifts most exceed what is tolerated, so one noisy distance neither ends nor
    extends it. A bias that fades, as that of end repair does, goes on below the noise, so its mask is made wider.
    """
    reach = np.cumsum(mate["bases"].sum(axis=0))
    if reach[-1] < 10 * _FEWEST_BASES:
        return 0
    inner = int(np.searchsorted(reach, reach[-1] * 2 / 3))
    middle, end = mate[:, inner:], end[: max(inner, 1)]
    level, variance = middle["excess"].sum() / middle["bases"].sum(), mate["squares"].sum() / reach[-1]

    shifts = end["excess"] - level * end["bases"]
    tolerated = np.maximum(_TOLERANCE * end["bases"], _TOLERATED_SIGMAS * np.sqrt(variance * end["bases"]))
    widths = [0]
    for sign in (-1, 1):
        width = int(np.argmax(np.append(0, np.cumsum(sign * shifts - tolerated))))
        bases = end["bases"][:width].sum()
        noise = max(variance * bases, end["squares"][:width].sum()) + variance * bases**2 / middle["bases"].sum()
        if bases >= _FEWEST_BASES and sign * shifts[:width].sum() > _SIGMAS * np.sqrt(noise):
            widths.append(width + width // _TAIL_DIVISOR * _fades(sign * shifts[:width], end["bases"][:width]))
    return min(max(widths), MAX_MASK)


def _fades(shifts: np.ndarray, bases: np.ndarray) -> bool:
    """Whether β is shifted less than half as far in the inner half of a run as in its outer half."""
    half = len(bases) // 2
    return bool(2 * shifts[half:].sum() * bases[:half].sum() < shifts[:half].sum() * bases[half:].sum())


@kernel
def _observe(pileup: Pileup, cpgs: np.ndarray, firsts: np.ndarray, ends: np.ndarray, found: _Sightings) -> int:
    """As for β, a fragment counts only if it shows the CpG's other base."""
    count = 0
    for index in range(len(pileup.spans)):
        span = pileup.spans[index]
        side = wide(span["strand"])
        for cpg in range(firsts[index], firsts[index] if _is_copy(pileup, index) else ends[index]):
            cell, partner = cell_at(pileup, span, cpgs[cpg] + side), cell_at(pileup, span, cpgs[cpg] + 1 - side)
            converted = base_of(cell) == converted_base(side)
            is_cytosine = converted or base_of(cell) == unconverted_base(side)
            if not is_cytosine or base_of(partner) != unconverted_base(1 - side):
                continue
            found.fragments[cpg, side, wide(converted)] += 1
            for which in range(2):
                if cell & AGREED or which == wide(cell & FROM_SECOND != 0):
                    seen = found.seen[count]
                    seen["cpg"], seen["strand"], seen["converted"] = cpg, side, converted
                    is_3prime = _place(pileup.reads.data, pileup.reads.rows[span["reads"][which]], cpgs[cpg], seen)
                    # A 3' mask spares what the mate shows too, and a bias there may be the mate's 5' end's.
                    count += not (is_3prime and cell & AGREED)
    return count


@shared
def _is_copy(pileup: Pileup, index: int) -> bool:
    """Whether an earlier span has the same ends, strand and mate. Unmarked duplicates would make noise look sure."""
    span, rows = pileup.spans[index], pileup.reads.rows
    for earlier in range(index - 1, max(index - _SPANS_BACK, 0) - 1, -1):
        other = pileup.spans[earlier]
        if other["start"] != span["start"]:
            break
        has_the_ends = other["end"] == span["end"] and other["strand"] == span["strand"]
        if has_the_ends and rows[other["reads"][0]]["mate_start"] == rows[span["reads"][0]]["mate_start"]:
            return True
    return False


@shared
def _place(data: np.ndarray, row: np.void, cpg: int, seen: np.void) -> bool:
    """Note the read's nearer end and the distance to it, soft clips counted. Returns whether that is the 3' end."""
    offset, _ = locate(data, row, cpg + seen["strand"], 0)
    cycle = row["length"] - 1 - offset if row["flag"] & REVERSE else offset
    is_3prime = 2 * cycle >= row["length"]
    seen["end"] = 2 * is_read2(row["flag"]) + is_3prime
    seen["distance"] = row["length"] - 1 - cycle if is_3prime else cycle
    return bool(is_3prime)
