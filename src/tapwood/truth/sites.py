"""Read the alleles of a VCF as SNVs and left-aligned indels: all that it lists, or those that it calls."""

import logging
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cyvcf2 import Variant

from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.genome.bases import encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genotyping.ploidy import sex_contigs
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.edits import Edit, split_allele
from tapwood.truth.repeats import ContigText, left_aligned
from tapwood.truth.variants import surroundings
from tapwood.truth.vcf_file import VcfFile, genotypes_of

log = logging.getLogger(__name__)

UNWANTED = -1
"""This is the tag of an ALT that is to be left out."""
_BASES = frozenset("ACGT")
_NO_ALLELE = ("*", "<*>", "<NON_REF>")


class _Listed(NamedTuple):
    """A contig's alleles as the file has them, in four columns."""

    positions: array
    refs: list[str]
    alts: list[str]
    tags: array


class Tagged(NamedTuple):
    """A contig's distinct alleles, each with the number that a reader gave it."""

    alleles: GivenAlleles
    tags: np.ndarray


def read_sites(path: Path, reference: Reference, regions: Regions | None = None) -> dict[str, GivenAlleles]:
    """Return each contig's alleles, whatever their genotypes and filters. Those far from `regions` may be missing."""
    with VcfFile(path, check_quality=False) as file:
        found = tagged_alleles(file, reference, regions, lambda record: [0] * len(record.ALT))
    return {contig: tagged.alleles for contig, tagged in found.items()}


def read_mutations(path: Path, reference: Reference, regions: Regions | None) -> dict[str, GivenAlleles]:
    """Return each contig's alleles whose records no filter has failed, whatever their genotypes."""
    with VcfFile(path, check_quality=False) as file:
        found = tagged_alleles(file, reference, regions, lambda record: [0] * len(record.ALT) * (not record.FILTER))
    if not found:
        log.warning("%s: lists no passing mutation in the regions, so there is no tumour fraction", path)
    return {contig: tagged.alleles for contig, tagged in found.items()}


def read_called(path: Path, reference: Reference, haploid: Regions) -> dict[str, GivenAlleles]:
    """Return each contig's alleles that pass and that a genotype holds, or on the mitochondrial genome that pass.

    A male's file is refused unless his X and Y are `haploid` here too.
    """
    diploid = {contig for some in sex_contigs(reference) for contig in some if contig not in haploid}

    def tags_of(record: Variant) -> list[int]:
        held = {allele for genotype in genotypes_of(record) for allele in genotype[:-1] if record.FILTER is None}
        if held and record.CHROM in diploid and record.ploidy == 1:
            raise TapwoodError(f"{path}: is haploid on {record.CHROM}; give this sample's sex as male in the sheet")
        if held and len(record.ALT) > 1 and {"AF", "ML"} <= {*record.FORMAT}:
            held.update(1 + np.flatnonzero(record.format("ML")[0] >= 0.5))
        return [0 if number in held else UNWANTED for number in range(1, len(record.ALT) + 1)]

    with VcfFile(path, check_quality=False) as file:
        if not file.samples:
            raise TapwoodError(f"{path}: has no genotypes; give the VCF of the sample's calls")
        return {contig: tagged.alleles for contig, tagged in tagged_alleles(file, reference, None, tags_of).items()}


def tagged_alleles(
    file: VcfFile, reference: Reference, regions: Regions | None, tags_of: Callable[[Variant], Sequence[int]]
) -> dict[str, Tagged]:
    """Return each contig's alleles. `tags_of` gives a number for each of a record's ALTs, or none to pass it over."""
    listed: dict[str, _Listed] = defaultdict(lambda: _Listed(array("q"), [], [], array("q")))
    path, contig, skipped = file.path, "", 0
    reference.check_lengths(path, {name: length for name, length in file.contigs.items() if length})
    for record in file.records(reference.lengths, regions and surroundings(regions)):
        if contig != record.CHROM:
            contig, text, found = record.CHROM, ContigText(reference, record.CHROM), listed[record.CHROM]
        start, ref = record.start, record.REF.upper()
        if (bases := text.between(start, start + len(ref))) != ref:
            _check_ref(path, reference, contig, start, ref, bases)
        for alt, tag in zip(map(str.upper, record.ALT), tags_of(record), strict=False):
            if tag == UNWANTED:
                continue
            is_snv = bases in _BASES and alt in _BASES and alt != bases
            alleles = [(start, bases, alt)] if is_snv else _split(start, ref, alt, text)
            skipped += not alleles and alt not in _NO_ALLELE
            for position, replaced, new in alleles:
                found.positions.append(position)
                found.refs.append(sys.intern(replaced))
                found.alts.append(sys.intern(new))
                found.tags.append(tag)
    reference.check_names(path, file.contigs)
    reference.warn_of_unknown(path, "records", file.skipped)
    if skipped:
        log.warning("%s: left out %s allele(s) that are no SNV or indel of A, C, G and T", path, f"{skipped:,}")
    return {contig: _as_table(found) for contig, found in listed.items() if found.positions}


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


def _as_table(listed: _Listed) -> Tagged:
    """Return the distinct alleles, by position and then with the shortest first. One with two tags is left out."""
    (ref_codes, refs), (alt_codes, alts) = (pd.factorize(np.array(some, object), sort=True) for some in listed[1:3])
    spans, lengths = np.array(list(map(len, refs)))[ref_codes], np.array(list(map(len, alts)))[alt_codes]
    keys = np.stack([alt_codes, ref_codes, spans + lengths, listed.positions])
    order = np.lexsort(keys)
    firsts, tags = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0)), np.array(listed.tags)
    order = order[firsts[np.minimum.reduceat(tags[order], firsts) == np.maximum.reduceat(tags[order], firsts)]]
    rows = np.zeros(len(order), GIVEN_ALLELE)
    rows["position"], rows["span"], rows["length"] = keys[-1, order], spans[order], lengths[order]
    rows["first"][1:] = np.cumsum(rows["span"] + rows["length"])[:-1]
    bases = encode("".join(np.column_stack([refs[ref_codes[order]], alts[alt_codes[order]]]).flat))
    return Tagged(GivenAlleles(rows, bases), tags[order])
