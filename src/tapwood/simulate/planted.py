"""The BED file of planted methylation."""

import numpy as np

from tapwood.genome.bases import C, G
from tapwood.genome.regions import within
from tapwood.simulate.methylome import expected_beta
from tapwood.simulate.settings import SimulatedChemistry
from tapwood.simulate.templates import Segment

HEADER = b"#chr\tstart\tend\tstrand\tbeta\texpected_beta\tcpg\thaplotypes\n"


def planted_rows(window: Segment, intervals: np.ndarray, chemistry: SimulatedChemistry) -> bytes:
    """A row for each cytosine in the intervals that is part of a CpG on a haplotype, with its mean β over those.

    An inserted cytosine has no position, and so no row.
    """
    key_parts, beta_parts = [], []
    for haplotype, levels in zip(window.haplotypes, window.beta, strict=True):
        cpgs = np.flatnonzero((haplotype.bases[:-1] == C) & (haplotype.bases[1:] == G))
        for is_g in (0, 1):
            aligned = cpgs[haplotype.ranks[cpgs + is_g] == 0]
            aligned = aligned[within(intervals, window.origin + haplotype.places[aligned + is_g])]
            key_parts.append(2 * haplotype.places[aligned + is_g] + is_g)
            beta_parts.append(levels[haplotype.places[aligned]])
    keys, rows, holders = np.unique(np.concatenate(key_parts), return_inverse=True, return_counts=True)
    beta = np.bincount(rows, np.concatenate(beta_parts)) / holders
    places, strands = np.divmod(keys, 2)
    in_reference = (window.bases[places - strands] == C) & (window.bases[places - strands + 1] == G)
    columns = window.origin + places, strands, beta, expected_beta(beta, chemistry), in_reference, holders
    return "".join(
        f"{window.contig}\t{start}\t{start + 1}\t{'+-'[strand]}\t{planted:.4f}\t{expected:.4f}\t"
        f"{'REF' if old else 'NEW'}\t{count}\n"
        for start, strand, planted, expected, old, count in zip(*(each.tolist() for each in columns), strict=True)
    ).encode()
