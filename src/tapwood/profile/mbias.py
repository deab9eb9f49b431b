"""M-bias: methylation by a base's distance from the nearer end of its read, and the end masks that remove it.

A base is compared with the other fragments at its own cytosine. So it matters little which CpGs a distance happened
to sample, even in amplicons, where each distance is one CpG.
"""

import numpy as np

from tapwood.reads.settings import MAX_MASK

STRANDS = ("OT", "OB")
ENDS = ("read1_5prime", "read1_3prime", "read2_5prime", "read2_3prime")
"""In the order of an `EndMask`."""

END_SUMS = np.dtype([("bases", "f8"), ("converted", "f8"), ("excess", "f8"), ("squares", "f8")])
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


def tally_ends(seen: np.ndarray) -> np.ndarray:
    """`END_SUMS` of `SHAPE`, from `SIGHTING` rows."""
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
    total.view(np.float64)[...] += more.view(np.float64)


def needed_masks(sums: np.ndarray) -> dict[str, list[int]]:
    """By the strand's name."""
    return {
        name: [_biased_bases(mate, which) for mate in strand.reshape(2, 2, -1) for which in range(2)]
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


def _biased_bases(mate: np.ndarray, which: int) -> int:
    """How many bases at one end differ from the middle of the read, visibly and beyond chance.

    The run chosen is the one whose shifts most exceed what is tolerated, so one noisy distance neither ends nor
    extends it. A bias that fades, as that of end repair does, goes on below the noise, so its mask is made wider.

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
    """Whether β is shifted less than half as far in the inner half of a run as in its outer half."""
    half = len(bases) // 2
    return bool(2 * shifts[half:].sum() * bases[:half].sum() < shifts[:half].sum() * bases[half:].sum())
