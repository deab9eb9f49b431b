"""The CpGs at which a window's fragments count, by the genotypes that the CpG BED has."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.methylation.cpgs import Methylation, is_blurred
from tapwood.methylation.realigned_cpgs import CalledHaplotypes, list_sightings
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.search import count_below

CPG = np.dtype(
    [
        ("position", "i4"),  # of its C
        ("uses", "u1", (2,)),  # by strand, what its epireads are good for
        ("is_listed", "?"),  # whether it is the window's own, and the sample has it
        ("is_new", "?"),
        ("is_single", "?"),  # whether one haplotype lacks it
        ("is_comparable", "?"),  # whether both have it, and no fragments hint at a variant that was not called
    ],
    align=True,
)
UNUSED, PLAIN, BLURRED = range(3)
"""A blurred strand reads the same from a methylated C as from the other haplotype's T."""

_FEWEST_HINTS, _HINT_SHARE = 2, 0.15


class FragmentCpgs(NamedTuple):
    rows: np.ndarray
    """A `CPG` for each of the window's `CPG_COUNTS`: those that the epireads index, then any that indels make."""
    traced: int
    """How many the former are."""
    sightings: np.ndarray
    """What stands in for the epireads beside indels."""


def list_cpgs(methylation: Methylation, counts: np.ndarray, traced: int, sample: CalledHaplotypes) -> FragmentCpgs:
    rows, sightings = np.zeros(len(counts), CPG), list_sightings(sample)
    _describe(methylation.pairs, counts, rows)
    return FragmentCpgs(rows, traced, sightings[: _keep_counted(methylation.pairs, counts, sightings)])


@kernel
def _describe(cytosines: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> None:
    for index in range(len(rows)):
        rows[index]["position"] = counts[index]["position"]
    for index in range(len(cytosines)):
        cytosine = cytosines[index]
        if not cytosine["is_intact"]:
            continue
        row, raw, strand = rows[cytosine["cpg"]], counts[cytosine["cpg"]], cytosine["strand"]
        row["is_listed"], row["is_new"], row["is_single"] = True, cytosine["is_new"], cytosine["copies"] == 1
        row["is_comparable"] = cytosine["copies"] == 2 and not (_is_doubted(raw, OT) or _is_doubted(raw, OB))
        if not cytosine["by_segments"]:
            row["uses"][strand] = PLAIN
            for partner in cytosines[max(index - 3, 0) : index + 4]:
                if partner["cpg"] == cytosine["cpg"] and partner["strand"] != strand and is_blurred(cytosine, partner):
                    row["uses"][strand] = BLURRED


@shared
def _is_doubted(raw: np.void, side: int) -> bool:
    hints = raw["snp"][side]
    return bool(hints >= _FEWEST_HINTS and hints >= _HINT_SHARE * (hints + raw["no_snp"][side]))


@kernel
def _keep_counted(cytosines: np.ndarray, counts: np.ndarray, sightings: np.ndarray) -> int:
    kept = 0
    for index in range(len(sightings)):
        seen = sightings[index]
        first = count_below(cytosines["position"], seen["row_position"])
        for row in cytosines[first : first + 2]:
            is_its_row = row["position"] == seen["row_position"] and row["strand"] == seen["strand"]
            if is_its_row and row["by_segments"] and counts[row["cpg"]]["position"] == seen["position"]:
                sightings[kept], kept = seen, kept + 1
                break
    return kept
