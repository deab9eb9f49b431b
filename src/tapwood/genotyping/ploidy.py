"""Which parts of a sample's genome are haploid, and which contigs are its autosomes or its mitochondrial genome."""

import functools
import logging
import re
from collections.abc import Collection
from typing import NamedTuple

from tapwood.genome.reference import Reference, name_a_few
from tapwood.genome.regions import Regions
from tapwood.genotyping.settings import CallSettings

log = logging.getLogger(__name__)


class _Build(NamedTuple):
    """What identifies the sex chromosomes of one build of the human genome."""

    x_length: int
    y_length: int
    x_accessions: tuple[str, ...]
    pseudo_autosomal: list[tuple[int, int]]
    """The pseudo-autosomal regions on X, 0-based and half-open. Analysis sets mask their copies on Y."""


_BUILDS = {
    "GRCh37": _Build(
        155_270_560, 59_373_566, ("NC_000023.10", "CM000685.1"), [(60_000, 2_699_520), (154_931_043, 155_260_560)]
    ),
    "GRCh38": _Build(
        156_040_895, 57_227_415, ("NC_000023.11", "CM000685.2"), [(10_000, 2_781_479), (155_701_382, 156_030_895)]
    ),
    "T2T-CHM13 v2": _Build(
        154_259_566, 62_460_029, ("NC_060947.1", "CP068255.2"), [(0, 2_394_410), (153_925_834, 154_259_566)]
    ),
}
# Each pattern has the plain name, then the RefSeq and GenBank accessions for GRCh37 and GRCh38, for T2T-CHM13, and for
# the mouse.
_X = re.compile(r"(?i)(chr)?(X|NC_000023|CM000685|NC_060947|CP068255|NC_000086|CM001013)(\.\d+)?")
_Y = re.compile(r"(?i)(chr)?(Y|NC_000024|CM000686|NC_060948|CP086569|NC_000087|CM001014)(\.\d+)?")
_MITOCHONDRIAL = re.compile(r"(?i)(chr_?)?(M|Mt|mtDNA|mito)|.*mitochondri.*|(NC_012920|NC_001807|NC_005089)(\.\d+)?")
_MITOCHONDRIAL_LENGTHS = {16_569, 16_571, 16_299}
"""These are the lengths of the rCRS, of hg19's chrM and of the mouse's."""
_MOST_OF_A_LENGTH = 1_000
"""Among more contigs than this, as in a draft assembly, one may have such a length by chance."""
_NO_AUTOSOME = re.compile(
    r"""(chr_?)?(M|Mt|mtDNA|mito|C|Cp|cpDNA|Pt|Pltd)  # organelles
    | (chr_?)?(Z|W|Un|0+)                             # a bird's sex chromosomes, and scaffolds joined into one
    | .*(mitochondri|chloroplast|plastid|decoy).* | hs37d5 | hs38d1
    | chrUn_.* | .*_(random|alt|fix|hap\d+|PATCH)""",
    re.IGNORECASE | re.VERBOSE,
)
_MINOR_BASES = 1_000_000
"""Viruses, most organelles, decoys and unplaced scaffolds have fewer bases than this, whatever they are named."""
_MINOR_SHARE = 0.1
"""Such a contig must also be under this share of the longest autosome, so that a small genome keeps its chromosomes."""


def autosomes(reference: Reference, controls: Collection[str], haploid: Collection[str]) -> list[str]:
    """Return the contigs of which each cell should have two copies, in the reference's order.

    If all of them are named in `haploid`, the organism is haploid, and they are returned nonetheless as its
    chromosomes.
    """
    others = {*controls}.union(
        *sex_contigs(reference), mitochondrial(reference), filter(_NO_AUTOSOME.fullmatch, reference.lengths)
    )
    lengths = {contig: length for contig, length in reference.lengths.items() if contig not in others}
    shortest = min(_MINOR_BASES, _MINOR_SHARE * max(lengths.values(), default=0))
    chromosomes = [contig for contig, length in lengths.items() if length >= shortest]
    return [contig for contig in chromosomes if contig not in haploid] or chromosomes


def sex_contigs(reference: Reference) -> tuple[list[str], list[str]]:
    """Return the contigs that are recognised as X, and those that are recognised as Y."""
    x = _find(reference, _X, {build.x_length for build in _BUILDS.values()})
    return x, _find(reference, _Y, {build.y_length for build in _BUILDS.values()})


def mitochondrial(reference: Reference) -> list[str]:
    """Return the contigs that have a mitochondrial genome's name or, if none has, its length."""
    by_length = _MITOCHONDRIAL_LENGTHS if len(reference.lengths) <= _MOST_OF_A_LENGTH else set()
    return _find(reference, _MITOCHONDRIAL, set()) or _find(reference, _MITOCHONDRIAL, by_length)


@functools.lru_cache(1)  # The cache makes a run warn only once.
def haploid_regions(reference: Reference, settings: CallSettings) -> Regions:
    """Return the contigs named as haploid and, in a male, Y and all of X but its pseudo-autosomal regions."""
    lengths = reference.lengths
    if unknown := [contig for contig in settings.haploid if contig not in lengths]:
        raise reference.no_such_contig("the haploid setting", unknown[0])
    haploid = Regions.whole({contig: lengths[contig] for contig in settings.haploid})
    if settings.sex != "male":
        return haploid
    x, y = sex_contigs(reference)
    if not x:
        log.warning(
            "%s: the sample is male, but no contig (%s) is known as X, so any X is diploid; name it with --haploid or "
            "calling.haploid, and leave the sex unknown",
            *(reference.path, name_a_few(lengths)),
        )
    diploid = Regions({contig: _pseudo_autosomal(reference, contig) for contig in x})
    return haploid | (Regions.whole({contig: lengths[contig] for contig in x + y}) - diploid)


def _find(reference: Reference, names: re.Pattern[str], lengths: set[int]) -> list[str]:
    """Return the contigs with one of the names or lengths. A human chromosome's length tells it under any name."""
    return [contig for contig, length in reference.lengths.items() if length in lengths or names.fullmatch(contig)]


def _pseudo_autosomal(reference: Reference, x: str) -> list[tuple[int, int]]:
    """Return the pseudo-autosomal regions of an X, by its length or else its accession. Warn if none are known."""
    by_length = [build for build in _BUILDS.values() if build.x_length == reference.lengths[x]]
    if found := by_length or [build for build in _BUILDS.values() if x in build.x_accessions]:
        return found[0].pseudo_autosomal
    log.warning("%s: no pseudo-autosomal regions are known for this %s; all of it is haploid", reference.path, x)
    return []
