"""Read one sample's phase from a VCF: from its own phased genotypes, or from those of its two inbred parents."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cyvcf2 import Variant

from tapwood.evidence.keys import keys_of, positions_of
from tapwood.genome.reference import Reference, name_a_few
from tapwood.genome.regions import Regions
from tapwood.genotyping.settings import PARENTS
from tapwood.output.header import BY_PARENT
from tapwood.phasing.known_phase import KNOWN, KnownPhase, PhaseFile
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.sites import UNWANTED, Tagged, tagged_alleles
from tapwood.truth.vcf_file import VcfFile, genotypes_of

log = logging.getLogger(__name__)

_NAMELESS = ("sample", "unknown", "default")
"""Callers give a sample these names if its reads have none."""
_MOST_HETEROZYGOUS = 0.2
"""A strain is inbred if at most this share of its variants are heterozygous. A person's share is about 0.6."""
_MOST_MISSING = 0.3
"""Strains that were called together lack a genotype in under this share of records. Merged files lack one in most."""
_REFERENCE_STRAIN = "reference"


def read_phase(path: Path, reference: Reference, names: Sequence[str], regions: Regions | None = None) -> PhaseFile:
    """Return the phase of the sample that goes by any of `names`. That far from `regions` may be missing.

    A file that lacks the sample, but has one or two inbred strains, gives the phase of their F1 hybrid. With one
    strain, the other parent is the reference.
    """
    with VcfFile(path, check_quality=False) as file:
        own = [name for name in names if name in file.samples]
        own += [name for name in file.samples if name.lower() in _NAMELESS and len(file.samples) == 1]
        if not own and len(file.samples) not in (1, 2):
            raise _of_another_sample(file, names[0])
        parents: tuple[str, ...] = PARENTS if own and f"{BY_PARENT}{own[0]}" in file.header.splitlines() else ()
        if own:
            file.keep_sample(own[0])
            found = tagged_alleles(file, reference, regions, _Sample().tags_of)
        else:
            strains, parents = _Strains(), (_REFERENCE_STRAIN, *file.samples)[-2:]
            found = tagged_alleles(file, reference, regions, strains.tags_of)
            if not strains.are_inbred:
                raise _of_another_sample(file, names[0])
            if strains.missing > _MOST_MISSING * strains.records:
                raise TapwoodError(
                    f"{path}: a strain has no genotype in {strains.missing / strains.records:.0%} of the records; if "
                    "it has the reference there, merge the strains' files with bcftools merge -0, and otherwise drop "
                    "those records with bcftools view -g ^miss"
                )
            log.info("%s: taken for the inbred parents of a hybrid, with %s as haplotype 1", path, parents[0])
    # A family's file has no phase if its pedigree failed, and the family's job has said so.
    if not found and parents != PARENTS and not regions:
        raise TapwoodError(
            f"{path}: has no phased heterozygote of {names[0]}; give a VCF with genotypes such as 0|1, in records "
            "whose FILTER is PASS or ."
        )
    if not found:
        log.warning("%s: has no phased heterozygote here, so only the reads give phase", path)
    return PhaseFile({contig: _known_phase(tagged) for contig, tagged in found.items()}, parents)


def _of_another_sample(file: VcfFile, name: str) -> TapwoodError:
    if not file.samples:
        return TapwoodError(f"{file.path}: has no genotypes; give a phased VCF of {name}")
    return TapwoodError(
        f"{file.path}: has the genotypes of {name_a_few(file.samples)}, and not of {name} or of its two inbred "
        "parents; if one of them is this sample, give both one name, as with bcftools reheader"
    )


def _tags(record: Variant, haplotypes: Sequence[int], phase_set: int) -> list[int]:
    """Return a tag for each ALT: twice the number of its phase set, plus its haplotype as 0 or 1."""
    tags = [UNWANTED] * len(record.ALT)
    if min(haplotypes) >= 0 and haplotypes[0] != haplotypes[1] and record.FILTER is None:
        for haplotype, allele in enumerate(haplotypes):
            if 0 < allele <= len(tags):
                tags[allele - 1] = 2 * phase_set + haplotype
    return tags


class _Sample:
    """This tags one sample's phased alleles. As VCF defines it, those without a `PS` form one set."""

    def __init__(self) -> None:
        self._sets: dict[object, int] = {}

    def tags_of(self, record: Variant) -> list[int]:
        match genotypes_of(record):
            case [[first, second, True]] if first != second:
                name = record.format("PS").flat[0].item() if "PS" in record.FORMAT else "."
                name = "." if isinstance(name, int) and name < 0 else name
                return _tags(record, (first, second), self._sets.setdefault(name, len(self._sets)))
        return []


class _Strains:
    """This tags the alleles for which one strain is homozygous, and which the other lacks."""

    def __init__(self) -> None:
        self._variants = Counter[bool]()
        self.records = self.missing = 0

    @property
    def are_inbred(self) -> bool:
        return self._variants[False] <= _MOST_HETEROZYGOUS * self._variants.total()

    def tags_of(self, record: Variant) -> list[int]:
        strains = [{*genotype[:-1]} for genotype in genotypes_of(record)]
        self._variants.update(len(alleles) == 1 for alleles in strains if max(alleles) > 0 and record.FILTER is None)
        self.records, self.missing = self.records + 1, self.missing + ({-1} in strains)
        if not strains or any(len(alleles) > 1 for alleles in strains):
            return []
        return _tags(record, [0, *map(min, strains)][-2:], 0)


def _known_phase(tagged: Tagged) -> KnownPhase:
    """Name each set by the position of its first variant. Of two sets that start at one position, the first is kept."""
    keys = keys_of(tagged.alleles)
    order = np.argsort(keys)
    keys, (numbers, haplotypes) = keys[order], np.divmod(tagged.tags[order], 2)
    _, firsts, sets = np.unique(numbers, return_index=True, return_inverse=True)
    places, ends = positions_of(keys) + 1, np.zeros(len(firsts), np.int64)
    np.maximum.at(ends, sets, places)
    names, kept = np.unique(places[firsts], return_index=True)
    rows = np.zeros(len(keys), KNOWN)
    rows["phase_set"], rows["set_end"], rows["haplotype"] = places[firsts][sets], ends[sets], haplotypes
    is_kept = np.isin(sets, kept)
    return KnownPhase(keys[is_kept], rows[is_kept], names.astype(np.int32))
