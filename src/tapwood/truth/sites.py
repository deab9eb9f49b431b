"""Read the alleles that a VCF lists for genotyping. Its genotypes, qualities and filters play no part."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.genome.bases import encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.edits import Edit, split_allele
from tapwood.truth.repeats import ContigText, left_aligned
from tapwood.truth.variants import surroundings
from tapwood.truth.vcf_file import VcfFile

log = logging.getLogger(__name__)

_BASES = frozenset("ACGT")
_NO_ALLELE = ("*", "<*>", "<NON_REF>")


def read_sites(path: Path, reference: Reference, regions: Regions | None = None) -> dict[str, GivenAlleles]:
    """Return each contig's alleles as SNVs and left-aligned indels. Those far from `regions` may be missing."""
    found: dict[str, set[tuple[int, str, str]]] = defaultdict(set)
    contig, skipped = "", 0
    with VcfFile(path, check_quality=False) as file:
        reference.check_lengths(path, {name: length for name, length in file.contigs.items() if length})
        for record in file.records(reference.lengths, regions and surroundings(regions)):
            if contig != record.CHROM:
                contig, text = record.CHROM, ContigText(reference, record.CHROM)
            start, ref = record.start, record.REF.upper()
            if (bases := text.between(start, start + len(ref))) != ref:
                _check_ref(path, reference, contig, start, ref, bases)
            for alt in map(str.upper, record.ALT):
                if bases in _BASES and alt in _BASES and alt != bases:
                    found[contig].add((start, bases, alt))
                elif alleles := _split(start, ref, alt, text):
                    found[contig].update(alleles)
                else:
                    skipped += alt not in _NO_ALLELE
        reference.check_names(path, file.contigs)
        reference.warn_of_unknown(path, "records", file.skipped)
    if skipped:
        log.warning("%s: left out %s allele(s) that are no SNV or indel of A, C, G and T", path, f"{skipped:,}")
    return {contig: _as_table(sorted(alleles, key=_vcf_order)) for contig, alleles in found.items()}


def _check_ref(path: Path, reference: Reference, contig: str, start: int, ref: str, bases: str) -> None:
    """Refuse a REF that is no bases, lies off its contig, or differs from the reference at a known base."""
    if not ref.isalpha():
        raise TapwoodError(f"{path}: REF is {ref[:20]} at {contig}:{start + 1}; write an indel with the base before it")
    is_inside = start >= 0 and start + len(ref) <= reference.lengths[contig]
    if not is_inside or any(one != other and {one, other} <= _BASES for one, other in zip(ref, bases, strict=True)):
        raise TapwoodError(
            f"{path}: REF is {ref[:20]} at {contig}:{start + 1}, but {reference.path} has "
            f"{bases[:20] if is_inside else 'no such position'}; use files of one genome build"
        )


def _split(start: int, ref: str, alt: str, text: ContigText) -> list[tuple[int, str, str]]:
    """Return the (position, REF, ALT) of each SNV and indel in an allele, or none if it is not made of those."""
    edits = split_allele(ref, alt) if alt and _BASES.issuperset(alt[1:]) and alt[0] in {*_BASES, ref[0]} else None
    alleles = []
    for edit in edits or ():
        placed = Edit(start + edit.start, start + edit.end, edit.bases)
        first, end, bases = left_aligned(placed, text) if placed.is_indel else placed
        before = text.between(first - 1, first) * (placed.is_indel and first > 0)
        after = text.between(end, end + 1) * (placed.is_indel and first == 0)
        alleles.append((first - len(before), before + text.between(first, end) + after, before + bases + after))
    return [allele for allele in alleles if allele[1] != allele[2]]


def _vcf_order(allele: tuple[int, str, str]) -> tuple[int, int, str, str]:
    position, ref, alt = allele
    return position, len(ref) + len(alt), ref, alt


def _as_table(alleles: list[tuple[int, str, str]]) -> GivenAlleles:
    positions, refs, alts = zip(*alleles, strict=True)
    rows = np.zeros(len(alleles), GIVEN_ALLELE)
    rows["position"], rows["span"], rows["length"] = positions, list(map(len, refs)), list(map(len, alts))
    rows["first"][1:] = np.cumsum(rows["span"] + rows["length"])[:-1]
    return GivenAlleles(rows, encode("".join(map(str.__add__, refs, alts))))
