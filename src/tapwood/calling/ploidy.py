"""Which parts of a sample's genome are haploid."""

import logging

from tapwood.calling.settings import CallSettings
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

log = logging.getLogger(__name__)

# The pseudo-autosomal regions of X, 0-based and half-open, by X's length. Analysis sets mask their copies on Y.
_PSEUDO_AUTOSOMAL = {
    155_270_560: [(60_000, 2_699_520), (154_931_043, 155_260_560)],  # GRCh37
    156_040_895: [(10_000, 2_781_479), (155_701_382, 156_030_895)],  # GRCh38
    154_259_566: [(0, 2_394_410), (153_925_834, 154_259_566)],  # T2T-CHM13 v2
}


def haploid_regions(reference: Reference, settings: CallSettings) -> Regions:
    """The contigs named as haploid; and in a male, Y and all of X but its pseudo-autosomal regions."""
    lengths = reference.lengths
    if unknown := [contig for contig in settings.haploid if contig not in lengths]:
        raise reference.no_such_contig("the haploid setting", unknown[0])
    haploid = Regions.whole({contig: lengths[contig] for contig in settings.haploid})
    if settings.sex != "male":
        return haploid
    x, y = ([contig for contig in (name, f"chr{name}") if contig in lengths] for name in "XY")
    for contig in x:
        if lengths[contig] not in _PSEUDO_AUTOSOMAL:
            log.warning(
                "%s: no pseudo-autosomal regions are known for this %s; all of it is haploid", reference.path, contig
            )
    diploid = Regions({contig: _PSEUDO_AUTOSOMAL.get(lengths[contig], []) for contig in x})
    return haploid | (Regions.whole({contig: lengths[contig] for contig in x + y}) - diploid)
