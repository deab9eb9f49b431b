"""The two haplotypes of a sample, from a truth VCF."""

import contextlib
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from tapwood.errors import TapwoodError
from tapwood.files import require_file
from tapwood.genome.bases import decode, encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

MAX_ALLELE = 500
"""Longer alleles, like symbolic ones, are left out."""
_RECENT = 8  # how many of a haplotype's last edits a new one is checked against


class _Edit(NamedTuple):
    start: int
    end: int
    bases: str


class Edits(NamedTuple):
    """One haplotype of one contig: sorted, disjoint reference ranges, and the bases that replace each."""

    starts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray
    """Edit i's bases are `bases[offsets[i] : offsets[i + 1]]`."""
    bases: np.ndarray


class Haplotype(NamedTuple):
    """A stretch of one chromosome, with an entry for each of its bases."""

    bases: np.ndarray
    places: np.ndarray
    """The index in the reference stretch; for an inserted base, that of the base before the insertion."""
    ranks: np.ndarray
    """0 for an aligned base, and 1, 2, ... along an insertion."""


class Individual(NamedTuple):
    """A sample's name, and the edits of its two haplotypes on each contig."""

    name: str
    edits: dict[str, list[Edits]]


def read_individual(path: Path, reference: Reference, regions: Regions, seed: int) -> Individual:
    """Read the first sample's passing records that start in `regions`.

    Unphased records get a seeded phase. A record that overlaps an earlier one goes on the other haplotype if its
    phase is free, and otherwise its overlapping allele is left out.
    """
    edits = {contig: [_pack([]), _pack([])] for contig in regions}
    seen: dict[str, None] = {}
    with _open_vcf(path) as vcf:
        if not vcf.header.samples:
            raise TapwoodError(f"{path}: has no sample column; give a VCF with genotypes")
        name = vcf.header.samples[0]
        for contig, records in itertools.groupby(vcf, lambda record: record.chrom):
            if contig in seen:
                raise TapwoodError(f"{path}: the records of {contig} are not together; sort it with bcftools sort")
            seen[contig] = None
            if contig in edits:
                haplotypes = _phase(_checked(records, path, reference, regions[contig]), seed)
                edits[contig] = [_pack(_left_aligned(sorted(each), reference, contig)) for each in haplotypes]
    if seen and not seen.keys() & reference.lengths.keys():
        raise reference.mismatch(path, seen)
    return Individual(name, edits)


def apply_edits(edits: Edits, bases: np.ndarray, origin: int) -> Haplotype:
    """The haplotype over reference `bases` that start at `origin`. Edits that cross an end are left out."""
    first, last = np.searchsorted(edits.starts, origin + 1), np.searchsorted(edits.ends, origin + len(bases))
    last = max(first, last)
    starts, ends = edits.starts[first:last] - origin, edits.ends[first:last] - origin
    sizes = np.diff(edits.offsets[first : last + 1])
    aligned = np.minimum(sizes, ends - starts)

    copies = np.ones(len(bases), np.int64)
    copies[_ranges(starts + aligned, ends - starts - aligned)] = 0
    np.add.at(copies, starts + aligned - 1, sizes - aligned)
    places = np.repeat(np.arange(len(bases)), copies)
    ranks = np.arange(len(places)) - (np.cumsum(copies) - copies)[places]
    growth = sizes - (ends - starts)
    edited = bases[places]
    edited[_ranges(starts + np.cumsum(growth) - growth, sizes)] = edits.bases[
        edits.offsets[first] : edits.offsets[last]
    ]
    return Haplotype(edited, places, ranks)


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


@contextlib.contextmanager
def _open_vcf(path: Path) -> Iterator[pysam.VariantFile]:
    verbosity = pysam.set_verbosity(0)
    try:
        with pysam.VariantFile(str(require_file(path))) as vcf:
            yield vcf
    except (OSError, ValueError, NotImplementedError) as error:
        raise TapwoodError(f"{path}: damaged, or not a plain or bgzipped VCF; check it with bcftools view") from error
    finally:
        pysam.set_verbosity(verbosity)


def _checked(
    records: Iterable[pysam.VariantRecord], path: Path, reference: Reference, intervals: np.ndarray
) -> Iterator[pysam.VariantRecord]:
    """The passing records in the intervals, once their order and their REF are known to be right."""
    edges, previous = intervals.ravel(), 0
    for record in records:
        if record.start < previous:
            raise TapwoodError(f"{path}: not sorted at {record.chrom}:{record.pos}; sort it with bcftools sort")
        previous = record.start
        if edges.searchsorted(record.start, "right") % 2 == 0 or set(record.filter) - {"PASS"}:
            continue
        ref = (record.ref or "").upper()
        found = decode(reference.fetch(record.chrom, record.start, record.start + len(ref)))
        if "N" in found:
            continue
        if found != ref:
            raise TapwoodError(
                f"{path}: REF at {record.chrom}:{record.pos} is {ref[:20]}, but {reference.path} has {found[:20]}; "
                "use files of one genome build"
            )
        yield record


def _phase(records: Iterable[pysam.VariantRecord], seed: int) -> tuple[list[_Edit], list[_Edit]]:
    haplotypes: tuple[list[_Edit], list[_Edit]] = [], []
    for record in records:
        call = record.samples[0]
        genotype = (call.get("GT") or (0,))[:2]
        pair = [_edit(record, index) for index in (genotype[0], genotype[-1])]
        choices = [pair]
        if not call.phased:
            choices = [pair, pair[::-1]]
            if zlib.crc32(f"{seed} {record.chrom} {record.pos}".encode()) % 1009 % 2:
                choices.reverse()
        best = max(choices, key=lambda choice: sum(map(_fits, choice, haplotypes)))
        for edit, haplotype in zip(best, haplotypes, strict=True):
            if edit and _fits(edit, haplotype):
                haplotype.append(edit)
    return haplotypes


def _edit(record: pysam.VariantRecord, index: int | None) -> _Edit | None:
    """An allele without the bases that it shares with REF, so that it overlaps its neighbours only if it must."""
    if not index or not record.alleles:
        return None
    ref, alt = record.alleles[0].upper(), record.alleles[index].upper()
    if alt == ref or set(alt) - set("ACGT") or max(len(ref), len(alt)) > MAX_ALLELE:
        return None
    tail = _shared_length(ref[::-1], alt[::-1])
    ref, alt = ref[: len(ref) - tail], alt[: len(alt) - tail]
    head = _shared_length(ref, alt)
    return _Edit(record.start + head, record.start + len(ref), alt[head:])


def _shared_length(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _fits(edit: _Edit | None, haplotype: list[_Edit]) -> bool:
    return edit is None or not any(
        (edit.start < other.end and other.start < edit.end) or edit[:2] == other[:2] for other in haplotype[-_RECENT:]
    )


def _left_aligned(edits: list[_Edit], reference: Reference, contig: str) -> list[_Edit]:
    """Move each plain indel left through its repeat, as far as the edit before it allows."""
    moved = [_Edit(0, 0, "")]
    for start, end, bases in edits:
        before = moved[-1]
        if start < before.end:
            continue
        if start == end == before.end and before.end - before.start > len(before.bases):
            moved[-1] = before._replace(bases=before.bases + bases)  # an insertion whose anchor is deleted
            continue
        if start == end or not bases:
            origin = max(before.end, start - MAX_ALLELE)
            text = decode(reference.fetch(contig, origin, end)) + bases
            size = end - start + len(bases)
            while start > origin + 1 and text[start - origin - 1] == text[start - origin - 1 + size]:
                start, end = start - 1, end - 1
            bases = text[start - origin :][: len(bases)]
        moved.append(_Edit(start, end, bases))
    return moved[1:]


def _pack(edits: list[_Edit]) -> Edits:
    return Edits(
        np.array([edit.start for edit in edits], np.int64),
        np.array([edit.end for edit in edits], np.int64),
        np.cumsum([0, *(len(edit.bases) for edit in edits)]),
        encode("".join(edit.bases for edit in edits)),
    )
