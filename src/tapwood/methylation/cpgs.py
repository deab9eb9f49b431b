"""Estimate each CpG's methylation on the chromosomes that, by the called genotypes, have it.

A C>T variant reads just as a converted cytosine does, and other variants make or destroy CpGs. So only the fragments
that show the CpG's other base unconverted are counted, and the Ts are shared between the two alleles by the
fractions that the other strand shows.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import ANY_CPG
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.readout import Readout, by_methylation, converted_from_cytosine, dithered, true_thymines
from tapwood.evidence.alleles import Alleles
from tapwood.genotyping.calls import listed_base, ploidy_at
from tapwood.runtime.jit import kernel, shared, wide

CYTOSINE = np.dtype(
    [
        ("position", "i4"),
        ("cpg", "i4"),  # its row among the evidence's `CPG_COUNTS`
        ("mod", "i4"),  # methylated fragments, corrected for genotype; β is mod / (mod + unmod)
        ("unmod", "i4"),  # unmethylated fragments; β is missing if both counts are 0
        ("strand", "u1"),  # OT for the CpG's C, OB for its G
        ("ref", "u1"),
        ("genotype", "u1", (2,)),  # the two called bases; a haploid call has one base twice
        ("ploidy", "u1"),
        ("gq", "u1"),
        ("is_new", "?"),  # whether the CpG is de novo: the reference lacks it
        ("is_intact", "?"),  # whether some chromosome has both bases
        ("copies", "u1"),  # how many chromosomes have its CpG; a haploid's one counts twice
        ("is_placed", "?"),  # whether the called haplotypes of a cluster, and not the pileup, decided its CpG
        ("by_segments", "?"),  # whether its counts came from segments too; not if a variant destroys or blurs it
    ],
    align=True,
)

_FEWEST_AGAINST = 3
"""The fewest fragments that can disprove a CpG that the genotypes would create."""


class Methylation(NamedTuple):
    """A window's `CYTOSINE` rows, in order of position. Two share a position where one base belongs to two CpGs."""

    cytosines: np.ndarray
    """The rows at the window's own positions."""
    pairs: np.ndarray
    """The rows of the CpGs that start in the window: Cs at its own positions, and Gs one base further on."""


def call_cpgs(
    cpgs: np.ndarray, confidence: np.ndarray, calls: np.ndarray, alleles: Alleles, haploid: np.ndarray, readout: Readout
) -> np.ndarray:
    """Return `CYTOSINE` rows for the C and the G of each reference CpG, and of each de-novo CpG that the sample has.

    `cpgs` are `CPG_COUNTS` rows, and `calls` are the `CALL` rows of SNVs. A base that has no call takes its GQ from
    `confidence`, the reference confidence in shape (CpGs, 2).
    """
    rows = np.empty(2 * len(cpgs), CYTOSINE)
    return rows[: _call_cpgs(cpgs, confidence, calls, alleles, haploid, readout, rows)]


def merge_strands(rows: np.ndarray) -> np.ndarray:
    """Return one `CYTOSINE` row for each CpG, at its C, with the counts of both strands added."""
    starts = np.flatnonzero(np.diff(rows["position"] - rows["strand"], prepend=-2))  # each CpG's first row
    merged = rows.take(starts)
    merged["position"] -= merged["strand"]
    merged["strand"] = OT
    for name in ("mod", "unmod"):
        merged[name] = np.add.reduceat(rows[name], starts)
    return merged


def has_beta(rows: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that have any fragment counted, and so have a β."""
    return (rows["mod"] > 0) | (rows["unmod"] > 0)


@shared
def set_methylation(row: np.void, unconverted: int, converted: int, readout: Readout) -> None:
    """Fill a `CYTOSINE` row's `mod` and `unmod`, less the expected fragments of the wrong strand.

    Those are taken off the unconverted count alone. Where such a fragment is converted, it is at the CpG's other base,
    and then it was not counted at all.
    """
    if readout.wrong_strand and converted:
        unconverted -= dithered(unconverted * readout.wrong_strand, row["position"])
    row["unmod"], row["mod"] = by_methylation(readout.polarity, unconverted, converted)


@kernel
def _call_cpgs(
    cpgs: np.ndarray,
    confidence: np.ndarray,
    calls: np.ndarray,
    alleles: Alleles,
    haploid: np.ndarray,
    readout: Readout,
    rows: np.ndarray,
) -> int:
    """Fill `rows` from the front, two for each CpG that is kept, and return how many it filled."""
    count = site = 0
    for index in range(len(cpgs)):
        cpg, pair = cpgs[index], rows[count : count + 2]
        for side in (OT, OB):
            row = pair[side]
            row["position"], row["ploidy"] = cpg["position"] + side, ploidy_at(haploid, cpg["position"] + side)
            row["cpg"], row["strand"], row["ref"] = index, side, cpg["ref"][side]
            while site < len(calls) and calls[site]["position"] < row["position"]:
                site += 1
            if site < len(calls) and calls[site]["position"] == row["position"]:
                for copy in range(2):
                    row["genotype"][copy] = listed_base(alleles, calls[site], calls[site]["genotype"][copy])
                row["gq"] = calls[site]["gq"]
            else:
                row["genotype"][0] = row["genotype"][1] = row["ref"]
                row["gq"] = confidence[index, side, row["ploidy"] - 1]

        is_new = cpg["ref"][OT] != unconverted_base(OT) or cpg["ref"][OB] != unconverted_base(OB)
        intact = _is_intact(cpg, pair, is_new)
        for side in (OT, OB):
            pair[side]["is_intact"] = intact
            pair[side]["is_new"], pair[side]["is_placed"], pair[side]["by_segments"] = is_new, False, False
            pair[side]["copies"] = min(_copies(pair[OT], unconverted_base(OT)), _copies(pair[OB], unconverted_base(OB)))
            converted = _converted(cpg, pair, side, readout) if intact else 0
            set_methylation(pair[side], wide(cpg["paired_unconverted"][side]) * intact, converted, readout)
        count += 2 * (intact or not is_new)
    return count


@shared
def _copies(row: np.void, base: int) -> int:
    return int(row["genotype"][0] == base) + int(row["genotype"][1] == base)


@shared
def _is_intact(cpg: np.void, pair: np.ndarray, is_new: bool) -> bool:
    """Return whether one chromosome has both the C and the G. Where both are heterozygous, the fragments decide."""
    c_copies, g_copies = _copies(pair[OT], unconverted_base(OT)), _copies(pair[OB], unconverted_base(OB))
    if is_new and (_is_belied(cpg, pair, OT) or _is_belied(cpg, pair, OB)):
        return False
    if c_copies != 1 or g_copies != 1:
        return c_copies > 0 and g_copies > 0
    together = apart = blurred = 0
    for side in (OT, OB):
        together += cpg["paired_unconverted"][side]
        if _copies(pair[side], converted_base(side)):
            apart += cpg["paired_snp"][side]
            blurred += 1
        else:
            together += cpg["paired_converted"][side]
    # A fully converted CG beside a TA chromosome shows no fragment for either side.
    return together >= apart and (together > 0 or blurred == 2)


@shared
def _is_belied(cpg: np.void, pair: np.ndarray, side: int) -> bool:
    """Return whether the fragments disprove a de-novo CpG, by showing a true T at one side that the genotype lacks.

    Only fragments with the CpG's other base count. If the T is true, almost none of them shows the CpG unconverted, and
    both strands show the T about equally often. On the G's side, read A for T.
    """
    against, unconverted = cpg["paired_snp"][side], cpg["paired_unconverted"][OT] + cpg["paired_unconverted"][OB]
    if _copies(pair[side], converted_base(side)) or against <= 4 * unconverted:
        return False
    return bool(against >= _FEWEST_AGAINST and 3 * against >= cpg["paired_converted"][side])


@shared
def is_blurred(row: np.void, partner: np.void) -> bool:
    """Return whether one chromosome has a T for a CpG's cytosine, and nothing at its other base tells the two apart.

    `row` and `partner` are the `CYTOSINE` rows of the cytosine and of the other base. On the G's side, read A for T.
    """
    side = wide(row["strand"])
    return _copies(row, converted_base(side)) > 0 and _copies(partner, unconverted_base(1 - side)) == 2


@shared
def _converted(cpg: np.void, pair: np.ndarray, side: int, readout: Readout) -> int:
    """Return how many of a strand's Ts, in fragments that show the CpG's other base, are converted cytosines."""
    own = wide(cpg["paired_unconverted"][side]), wide(cpg["paired_converted"][side])
    if own[1] == 0 or _copies(pair[1 - side], unconverted_base(1 - side)) < 2:
        return own[1]
    other, is_heterozygous = (wide(cpg["no_snp"][side]), wide(cpg["snp"][side])), is_blurred(pair[side], pair[1 - side])
    thymines = true_thymines(readout, other, is_heterozygous)
    if thymines == 0:
        return own[1]
    partner = wide(cpg["paired_unconverted"][1 - side]), wide(cpg["paired_converted"][1 - side])
    return int(converted_from_cytosine(readout, ANY_CPG, own, partner, thymines) + 0.5)
