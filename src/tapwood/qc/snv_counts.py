"""Count the fragments for the two alleles of a sample's SNVs, for its allele balance and its contamination."""

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.evidence.alleles import snv_base
from tapwood.evidence.layout import may_convert
from tapwood.genome.bases import N
from tapwood.genotyping.calls import PASS
from tapwood.methylation.reported import Records
from tapwood.runtime.jit import kernel, wide

SNV_COUNTS = np.dtype(
    [
        ("position", "i4"),
        ("refs", "i4"),
        ("alts", "i4"),
        ("third_bases", "i4"),  # the fragments that show neither allele
        ("third_chances", "i4"),  # those that show either, counted once for each third base
    ]
)
"""The fragments at one SNV."""


def count_snvs(records: Records, sites: np.ndarray) -> np.ndarray:
    """Return an `SNV_COUNTS` row for each passing diploid SNV that has one ALT and lies in no cluster."""
    rows = np.zeros(len(records.calls), SNV_COUNTS)
    return rows[: _count(records, sites, rows)].copy()


@kernel
def _count(records: Records, sites: np.ndarray, rows: np.ndarray) -> int:
    """Fill `rows` from the front, and return how many it filled.

    At a transition, a strand on which conversion could turn one allele into the other is left out. At a transversion, a
    converted base counts for the allele that it came from.
    """
    count = 0
    for call in records.calls:
        is_lone = call["genotype"][1] == 1 and not (call["is_indel"] or call["cluster"])
        if not (is_lone and call["filter"] == PASS and call["in_target"] and call["ploidy"] == 2):
            continue
        site = sites[records.alleles.rows[call["first_allele"]]["site"]]
        ref, alt = wide(site["ref"]), snv_base(records.alleles, call["first_allele"], call["alleles"][1])
        is_transition, is_convertible = ref ^ alt == 2, may_convert(site, side_of(alt), N)
        if is_transition and is_convertible and alt == unconverted_base(side_of(alt)):
            continue  # a chimera's converted ALT would pass for REF on either strand
        row, count = rows[count], count + 1
        row["position"] = call["position"]
        for strand in (OT, OB):
            seen, unconverted, converted = site["counts"][strand], unconverted_base(strand), converted_base(strand)
            if is_transition and strand == side_of(alt) and (is_convertible or alt == unconverted):
                continue
            is_read_back = not is_transition and (ref == unconverted or alt == unconverted)
            row["refs"] += seen[ref] + seen[converted] * (is_read_back and ref == unconverted)
            row["alts"] += seen[alt] + seen[converted] * (is_read_back and alt == unconverted)
            for base in range(4):
                if base != ref and base != alt and not (is_read_back and base == converted):
                    row["third_bases"] += seen[base]
                    row["third_chances"] += seen[ref] + seen[alt]
    return count
