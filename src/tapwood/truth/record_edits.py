"""Turn the records of a VCF into rows of edits, where the file writes them, before any normalisation."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from cyvcf2 import Variant

from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.edits import split_allele, trimmed
from tapwood.truth.vcf_file import VcfFile, genotypes_of

logger = logging.getLogger(__name__)

# These are the bits of `sides`: a record's two haplotypes, in an order that says nothing of other records.
FIRST = 1
SECOND = 2

_BASES = frozenset("ACGT")
_NO_ALLELE = ("*", ".", "<*>", "<NON_REF>")
"""The ALTs that name no variant of their own."""
_UNKNOWN_GENOTYPE = [1, -1]
"""The genotype that a record without GT is taken to have: a heterozygote."""
_EDIT = np.dtype(
    [
        ("start", "i8"),
        ("end", "i8"),
        ("bases", "O"),
        ("written_ref", "O"),  # These are REF's bases before `end`: those replaced, and an indel's anchor.
        ("contig", "i4"),
        ("record", "i4"),
        ("sides", "u1"),
        ("copies", "i2"),
        ("ploidy", "i2"),
        ("quality", "f4"),
        ("probability", "f4"),
    ]
)
"""One edit of one ALT. `Variants` in `variants.py` describes the fields that an `Edit` lacks."""
_UNASSESSED = np.dtype([("contig", "i4"), ("start", "i8"), ("end", "i8"), ("complex", "?")])
"""One called ALT that cannot be split into edits, as in `Variants.unassessed`."""


def read_edits(file: VcfFile, contigs: list[str], regions: Regions | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables: each edit of each ALT, called or not; and each called ALT that cannot be split into edits."""
    unassessed: list[tuple] = []
    edits = np.fromiter(_edit_rows(file, contigs, regions, unassessed), _EDIT)
    return pd.DataFrame(edits), pd.DataFrame(np.array(unassessed, _UNASSESSED))


def _edit_rows(file: VcfFile, contigs: list[str], regions: Regions | None, unassessed: list[tuple]) -> Iterator[tuple]:
    """Yield the `_EDIT` rows, and append the `_UNASSESSED` ones to `unassessed`."""
    numbers = {contig: number for number, contig in enumerate(contigs)}
    for serial, (record, genotype) in enumerate(_genotyped(file, file.records(contigs, regions))):
        contig, at, ref = numbers[record.CHROM], record.start, record.REF.upper()
        passes = (record.FILTER or "PASS").upper() == "PASS"
        quality = math.nan if record.QUAL is None else record.QUAL
        alts = record.ALT
        probabilities = _probabilities(record, len(alts)) if file.has_probabilities else [math.nan] * len(alts)
        ploidy = len(genotype or _UNKNOWN_GENOTYPE)
        for number, alt in enumerate(map(str.upper, alts), 1):
            copies = (genotype.count(number) if genotype else 1) if passes else 0
            is_first = (genotype or _UNKNOWN_GENOTYPE)[0] == number
            sides = FIRST | SECOND if copies == ploidy else FIRST if is_first else SECOND
            support = (contig, serial, sides, copies, ploidy, quality, probabilities[number - 1])
            if ref in _BASES and alt in _BASES:
                if ref != alt:
                    yield at, at + 1, sys.intern(alt), sys.intern(ref), *support
            elif (edits := _edits(ref, alt)) is not None:
                for start, end, bases, written_ref in edits:
                    yield at + start, at + end, sys.intern(bases), sys.intern(written_ref), *support
            elif copies and alt not in _NO_ALLELE:
                start, end, bases = trimmed(ref, alt)
                is_complex = alt.isalpha() and start < end and bool(bases)
                unassessed.append(
                    (contig, *((at + start, at + end) if is_complex else (at, at + len(ref))), is_complex)
                )


def _edits(ref: str, alt: str) -> list[tuple[int, int, str, str]] | None:
    """Return the edits of an allele with their `written_ref`, less any SNV from or to an unknown base.

    Return None if the allele is symbolic, is too long to align, or inserts an unknown base.
    """
    if not alt.isalpha() or (edits := split_allele(ref, alt)) is None:
        return None
    if any(edit.is_indel and not _BASES.issuperset(edit.bases) for edit in edits):
        return None
    return [
        (*edit, ref[max(edit.start - edit.is_indel, 0) : edit.end])
        for edit in edits
        if edit.is_indel or _BASES.issuperset(edit.bases + ref[edit.start])
    ]


def _genotyped(file: VcfFile, records: Iterable[Variant]) -> Iterator[tuple[Variant, list[int]]]:
    """Yield each record with its GT's allele numbers, which are -1 where missing and empty without a GT.

    An exact repeat of a record is dropped.
    """
    place = None
    seen: set[tuple] = set()
    warned = False
    for record in records:
        if genotypes := genotypes_of(record):
            genotype = genotypes[0][:-1]
        else:
            genotype = []
            if not warned:
                logger.warning("%s: has records without GT; their ALTs count as heterozygous calls", file.path)
                warned = True
        alts = record.ALT
        if max(genotype, default=0) > len(alts):
            raise TapwoodError(
                f"{file.path}: the GT at {record.CHROM}:{record.POS} names an allele that the record lacks; correct it"
            )
        if place != (here := (record.CHROM, record.start)):
            place, seen = here, set()
        spelling = (record.REF, record.FILTER, *alts, *genotype)
        if spelling not in seen:
            seen.add(spelling)
            yield record, genotype


def _probabilities(record: Variant, alts: int) -> list[float]:
    """Return the first sample's `ML` for each of a record's ALTs, with NaN where it has none."""
    values = record.format("ML", float)
    found = [] if values is None else values.tolist()[0]
    return found + [math.nan] * (alts - len(found))
