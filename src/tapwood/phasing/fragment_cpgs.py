"""List the CpGs at which a window's fragments get CpG calls, by the same genotypes as the CpG BED uses."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.methylation.cpgs import Methylation, is_blurred
from tapwood.methylation.realigned_cpgs import CalledHaplotypes, list_sightings
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.search import count_below

FRAGMENT_CPG = np.dtype(
    [
        ("position", "i4"),  # This is the position of its C.
        ("uses", "u1", (2,)),  # For each strand, this is UNUSED, PLAIN or BLURRED.
        ("is_listed", "?"),  # It is the window's own, and the sample has it.
        ("is_new", "?"),  # A called allele creates it.
        ("is_single", "?"),  # Only one haplotype has it.
        ("is_comparable", "?"),  # Both haplotypes have it, and the fragments do not hint at an uncalled variant.
    ],
    align=True,
)
"""A row says what the genotypes make of one CpG, and so how the fragments' states there may be used."""
UNUSED, PLAIN, BLURRED = range(3)
"""The states in one strand's epireads are either not used, or used as they are, or blurred.

On a blurred strand a converted C reads the same as the other haplotype's T, so a state is used only if its fragment is
known to come from the haplotype with the C.
"""

_FEWEST_HINTS = 2
"""An uncalled variant is suspected at a base of a CpG only if at least this many fragments show one."""
_HINT_SHARE = 0.15
"""Those fragments must also be at least this share of the base's `snp` and `no_snp` counts together."""


class FragmentCpgs(NamedTuple):
    """This holds a window's CpGs, as the fragments need them."""

    rows: np.ndarray
    """A `FRAGMENT_CPG` for each `CPG_COUNTS` row: those that the epireads index, then any that indels make.
    """
    indexed: int
    """The epireads index this many of the rows."""
    sightings: np.ndarray
    """Each `SIGHTING` is one fragment's state at a CpG, found by realignment.

    They replace the epireads beside indels.
    """


def list_cpgs(methylation: Methylation, counts: np.ndarray, indexed: int, sample: CalledHaplotypes) -> FragmentCpgs:
    """Describe a window's CpGs. `counts` are its `CPG_COUNTS`, of which the epireads index the first `indexed`."""
    rows, sightings = np.zeros(len(counts), FRAGMENT_CPG), list_sightings(sample)
    _describe(methylation.pairs, counts, rows)
    return FragmentCpgs(rows, indexed, sightings[: _keep_counted(methylation.pairs, counts, sightings)])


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
    """Return whether enough fragments show a variant at one base of a CpG to suspect that the sample has one."""
    hints = raw["snp"][side]
    return bool(hints >= _FEWEST_HINTS and hints >= _HINT_SHARE * (hints + raw["no_snp"][side]))


@kernel
def _keep_counted(cytosines: np.ndarray, counts: np.ndarray, sightings: np.ndarray) -> int:
    """Move the sightings at cytosines that were counted by realignment to the front, and return their number."""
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
