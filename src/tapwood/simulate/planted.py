"""Format the BED files of planted methylation: that of each CpG, and that of the allele-specific regions."""

import numpy as np

from tapwood.genome.bases import C, G, N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, within
from tapwood.simulate.methylome import allelic_stretches, expected_beta
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings
from tapwood.simulate.templates import Segment

HEADER = b"#chr\tstart\tend\tstrand\tbeta\texpected_beta\tcpg\thaplotypes\n"


def allelic_table(reference: Reference, regions: Regions, settings: SimulationSettings) -> bytes:
    """Return the BED text of the allele-specific regions that overlap `regions` and are not all N.

    Each has, for both haplotypes, the β around which its CpGs scatter.
    """
    lines = ["#chr\tstart\tend\tbeta_1\tbeta_2\n"]
    for contig, length in reference.lengths.items():
        starts, betas = allelic_stretches(contig, length, settings.seed, settings.epialleles)
        ends, intervals = np.minimum(starts + settings.epialleles.asm_length, length), regions[contig]
        overlaps = np.searchsorted(intervals[:, 0], ends) > np.searchsorted(intervals[:, 1], starts, "right")
        lines += [
            f"{contig}\t{start}\t{end}\t{first:g}\t{second:g}\n"
            for start, end, first, second in zip(starts[overlaps], ends[overlaps], *betas[:, overlaps], strict=True)
            if (reference.fetch(contig, start, end) != N).any()
        ]
    return "".join(lines).encode()


def planted_rows(window: Segment, intervals: np.ndarray, chemistry: SimulatedChemistry) -> bytes:
    """Return a BED row for each cytosine in the intervals that is part of a CpG on either haplotype.

    Its β is the mean over the haplotypes that have the CpG. An inserted cytosine has no position, and so no row.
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
