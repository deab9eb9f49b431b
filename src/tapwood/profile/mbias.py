"""Measure M-bias (Hansen et al. 2012), and find the end masks that remove it.

M-bias is a change of methylation with a base's distance from the nearer end of its read. A base is compared with the
other fragments at its own cytosine. So it matters little which CpGs happen to lie at a distance, even in amplicons,
where each distance is one CpG.
"""

import numpy as np

from tapwood.chemistry.readout import methylated_share
from tapwood.reads.settings import MAX_MASK

STRANDS = ("OT", "OB")
ENDS = ("read1_5prime", "read1_3prime", "read2_5prime", "read2_3prime")
"""The names of a pair's four ends, in the order of an `EndMask`."""

END_SUMS = np.dtype([("bases", "f8"), ("converted", "f8"), ("excess", "f8"), ("squares", "f8")])
"""Sums over the bases at one distance from one end. A base's excess is 1 if it is converted, else 0, minus the β of its
cytosine. `squares` is the sum of the squared excesses.
"""
SHAPE = (2, len(ENDS), MAX_MASK)
"""The shape of a table of `END_SUMS`: by the strand, the end, and the distance from it in bases."""

Curves = dict[str, dict[str, dict[str, list]]]
"""The M-bias curves. By the names of the strand and the end, they hold `bases` and `beta` at each distance."""

_TOLERANCE = 0.03
"""The shift of β that is tolerated, since a smaller one is not worth the masked bases."""
_TOLERATED_SIGMAS = 1.5
"""The noise that is tolerated at one distance, in standard errors."""
_SIGMAS = 5
"""The shift that a whole run of distances must show to be masked, in standard errors."""
_FEWEST_BASES = 20
"""The fewest bases from which a run of distances is judged. Its mate needs ten times as many in all."""
_TAIL_DIVISOR = 4
"""A bias that fades gets a mask that is wider by its width over this, that is by a quarter."""


def tally_ends(seen: np.ndarray) -> np.ndarray:
    """Sum `CPG_BASE` rows into an array of `END_SUMS` that has `SHAPE`."""
    sums = np.zeros(SHAPE, END_SUMS)
    places = np.ravel_multi_index((seen["strand"], seen["end"], seen["distance"]), SHAPE, mode="clip")
    for name, weights in (
        ("bases", None),
        ("converted", seen["converted"]),
        ("excess", seen["excess"]),
        ("squares", seen["excess"] ** 2),
    ):
        sums[name] = np.bincount(places, weights, sums.size).reshape(SHAPE)
    return sums


def add_sums(total: np.ndarray, more: np.ndarray) -> None:
    """Add one array of `END_SUMS` to another, in place."""
    total.view(np.float64)[...] += more.view(np.float64)


def needed_masks(sums: np.ndarray) -> dict[str, list[int]]:
    """Return the four end masks, in bases, that each strand needs, by the strand's name."""
    return {
        name: [_biased_bases(mate, which) for mate in strand.reshape(2, 2, -1) for which in range(2)]
        for name, strand in zip(STRANDS, sums, strict=True)
    }


def curves(sums: np.ndarray, polarity: bool) -> Curves:
    """Return β at each distance from each end, as it would be if every distance covered the same CpGs."""
    return {
        name: {end: _curve(strand[at], strand.reshape(2, 2, -1)[at // 2], polarity) for at, end in enumerate(ENDS)}
        for name, strand in zip(STRANDS, sums, strict=True)
    }


def _curve(end: np.ndarray, mate: np.ndarray, polarity: bool) -> dict[str, list]:
    end = end[: len(np.trim_zeros(end["bases"], "b"))]
    level = (mate["converted"].sum() - mate["excess"].sum()) / max(mate["bases"].sum(), 1)
    betas = methylated_share(polarity, np.clip(level + end["excess"] / np.maximum(end["bases"], 1), 0, 1)).round(4)
    return {
        "bases": end["bases"].astype(int).tolist(),
        "beta": np.where(end["bases"] > 0, betas, np.array(None)).tolist(),
    }


def _biased_bases(mate: np.ndarray, which: int) -> int:
    """Return how many bases at one end of a read differ from its middle, both materially and beyond chance.

    `mate` holds the `END_SUMS` of read 1 or read 2, in shape (ends, distances). `which` is 0 for the 5' end, and 1 for
    the 3' end. The middle is the third of the bases that lie furthest from an end.

    The run of distances that is chosen is the one whose shifts most exceed what is tolerated, so one noisy distance
    neither ends nor extends it. A bias that fades, as that of end repair does, goes on below the noise, so its mask is
    made wider.

    A raised end must stand above the read's other end too. Where both are raised, it is the middle that is wrong: an
    aligner has lost the reads whose conversions left it no seed.
    """
    reach = np.cumsum(mate["bases"].sum(axis=0))
    if reach[-1] < 10 * _FEWEST_BASES:
        return 0
    inner = int(np.searchsorted(reach, reach[-1] * 2 / 3))
    middle, end, other = mate[:, inner:], mate[which, : max(inner, 1)], mate[1 - which, : max(inner, 1)]
    level, variance = middle["excess"].sum() / middle["bases"].sum(), mate["squares"].sum() / reach[-1]

    shifts = end["excess"] - level * end["bases"]
    tolerated = np.maximum(_TOLERANCE * end["bases"], _TOLERATED_SIGMAS * np.sqrt(variance * end["bases"]))
    widths = [0]
    for sign in (-1, 1):
        width = int(np.argmax(np.append(0, np.cumsum(sign * shifts - tolerated))))
        bases = end["bases"][:width].sum()
        noise = max(variance * bases, end["squares"][:width].sum()) + variance * bases**2 / middle["bases"].sum()
        at_other_end = other["excess"][:width].sum() / max(other["bases"][:width].sum(), 1) - level
        shared = bases * max(at_other_end, 0) if sign > 0 else 0
        if bases >= _FEWEST_BASES and sign * shifts[:width].sum() - shared > _SIGMAS * np.sqrt(noise):
            widths.append(width + width // _TAIL_DIVISOR * _fades(sign * shifts[:width], end["bases"][:width]))
    return min(max(widths), MAX_MASK)


def _fades(shifts: np.ndarray, bases: np.ndarray) -> bool:
    """Return whether β is shifted less than half as far in the inner half of a run as in its outer half."""
    half = len(bases) // 2
    return bool(2 * shifts[half:].sum() * bases[:half].sum() < shifts[:half].sum() * bases[half:].sum())
