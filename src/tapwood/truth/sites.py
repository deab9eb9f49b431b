"""Read the alleles that a VCF lists for genotyping. Its genotypes, qualities and filters play no part."""

import logging
import sys
from array import array
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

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


class _Listed(NamedTuple):
    """A contig's alleles as the file has them, in three columns."""

    positions: array
    refs: list[str]
    alts: list[str]


def read_sites(path: Path, reference: Reference, regions: Regions | None = None) -> dict[str, GivenAlleles]:
    """Return each contig's alleles as SNVs and left-aligned indels. Those far from `regions` may be missing."""
    listed: dict[str, _Listed] = defaultdict(lambda: _Listed(array("q"), [], []))
    contig, skipped = "", 0
    with VcfFile(path, check_quality=False) as file:
        reference.check_lengths(path, {name: length for name, length in file.contigs.items() if length})
        for record in file.records(reference.lengths, regions and surroundings(regions)):
            if contig != record.CHROM:
                contig, text, found = record.CHROM, ContigText(reference, record.CHROM), listed[record.CHROM]
            start, ref = record.start, record.REF.upper()
            if (bases := text.between(start, start + len(ref))) != ref:
                _check_ref(path, reference, contig, start, ref, bases)
            for alt in map(str.upper, record.ALT):
                is_snv = bases in _BASES and alt in _BASES and alt != bases
                alleles = [(start, bases, alt)] if is_snv else _split(start, ref, alt, text)
                skipped += not alleles and alt not in _NO_ALLELE
                for position, replaced, new in alleles:
                    found.positions.append(position)
                    found.refs.append(sys.intern(replaced))
                    found.alts.append(sys.intern(new))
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


def _as_table(listed: _Listed) -> GivenAlleles:
    """Return the distinct alleles, by position and then with the shortest first."""
    (ref_codes, refs), (alt_codes, alts) = (pd.factorize(np.array(some, object), sort=True) for some in listed[1:])
    spans, lengths = np.array(list(map(len, refs)))[ref_codes], np.array(list(map(len, alts)))[alt_codes]
    keys = np.stack([alt_codes, ref_codes, spans + lengths, listed.positions])
    order = np.lexsort(keys)
    order = order[np.diff(keys[:, order], prepend=-1).any(axis=0)]
    rows = np.zeros(len(order), GIVEN_ALLELE)
    rows["position"], rows["span"], rows["length"] = keys[-1, order], spans[order], lengths[order]
    rows["first"][1:] = np.cumsum(rows["span"] + rows["length"])[:-1]
    return GivenAlleles(rows, encode("".join(np.column_stack([refs[ref_codes[order]], alts[alt_codes[order]]]).flat)))
