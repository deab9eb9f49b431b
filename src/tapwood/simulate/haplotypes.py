"""Build the two haplotypes of a sample from a truth VCF."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cyvcf2 import Variant

from tapwood.genome.bases import decode, encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.vcf_file import VcfFile

MAX_ALLELE = 500
"""The most bases in a REF or an ALT. Longer alleles are left out, as symbolic ones are."""
_LINKED = 5_000
"""The bases in a block whose unphased ALT alleles mostly lie on one haplotype."""
_STRAYS_IN_100 = 9
"""This many in a hundred lie on the other. Near heterozygotes then share a haplotype 84% of the time, as HG001's do."""
_RECENT = 8
"""How many of a haplotype's last edits a new one is checked against for overlap."""


class _Call(NamedTuple):
    record: Variant
    genotype: list[int]
    phased: bool


class _Edit(NamedTuple):
    start: int
    end: int
    bases: str


class PlantedEdits(NamedTuple):
    """One haplotype of one contig: sorted, disjoint reference ranges, and the bases that replace each."""

    starts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray
    """Edit i's bases are `bases[offsets[i] : offsets[i + 1]]`."""
    bases: np.ndarray


class Haplotype(NamedTuple):
    """The sequence of one chromosome over a slice of the reference, with an entry for each of its own bases."""

    bases: np.ndarray
    places: np.ndarray
    """Each base's index in the reference slice. An inserted base has that of the base before the insertion."""
    ranks: np.ndarray
    """Each base's rank in an insertion: 1, 2 and so on, or 0 for an aligned base."""


class Individual(NamedTuple):
    """A sample's name, and the edits of its two haplotypes on each contig."""

    name: str
    edits: dict[str, list[PlantedEdits]]


def read_individual(path: Path, reference: Reference, regions: Regions, seed: int) -> Individual:
    """Read the first sample's passing records that start in `regions`.

    Unphased records get a seeded, linked phase. A record that overlaps an earlier one goes on the other haplotype if
    its phase is free, and otherwise its overlapping allele is left out.
    """
    edits = {contig: [_pack([]), _pack([])] for contig in regions}
    seen = set()
    with VcfFile(path) as vcf:
        if not vcf.samples:
            raise TapwoodError(f"{path}: has no sample column; give a VCF with genotypes")
        reference.check_lengths(path, {name: length for name, length in vcf.contigs.items() if length})
        for contig, records in itertools.groupby(vcf.records(regions, regions), lambda record: record.CHROM):
            if contig in seen:
                raise TapwoodError(f"{path}: the records of {contig} are not together; sort it with bcftools sort")
            seen.add(contig)
            haplotypes = _phase(_checked(records, path, reference, regions[contig]), seed)
            edits[contig] = [_pack(_left_aligned(sorted(each), reference, contig)) for each in haplotypes]
    if vcf.contigs and vcf.contigs.keys().isdisjoint(reference.lengths):
        raise reference.mismatch(path, vcf.contigs)
    return Individual(vcf.samples[0], edits)


def apply_edits(edits: PlantedEdits, bases: np.ndarray, origin: int) -> Haplotype:
    """Return the haplotype over reference `bases` that start at `origin`. Edits that cross an end are left out."""
    first, last = np.searchsorted(edits.starts, origin + 1), np.searchsorted(edits.ends, origin + len(bases))
    last = max(first, last)
    starts, ends = edits.starts[first:last] - origin, edits.ends[first:last] - origin
    sizes = np.diff(edits.offsets[first : last + 1])
    aligned = np.minimum(sizes, ends - starts)

    copies = np.ones(len(bases), np.int64)
    copies[ranges(starts + aligned, ends - starts - aligned)] = 0
    np.add.at(copies, starts + aligned - 1, sizes - aligned)
    places = np.repeat(np.arange(len(bases)), copies)
    ranks = np.arange(len(places)) - (np.cumsum(copies) - copies)[places]
    growth = sizes - (ends - starts)
    edited = bases[places]
    edited[ranges(starts + np.cumsum(growth) - growth, sizes)] = edits.bases[edits.offsets[first] : edits.offsets[last]]
    return Haplotype(edited, places, ranks)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the indexes of several ranges, end to end: starts [2, 7] and sizes [2, 1] give [2, 3, 7]."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def _checked(records: Iterable[Variant], path: Path, reference: Reference, intervals: np.ndarray) -> Iterator[_Call]:
    """Yield the passing records that start in the intervals, except those over an N of the reference.

    Raise an error if records are out of order, or if one of these has a wrong REF or no GT.
    """
    edges, previous = intervals.ravel(), 0
    for record in records:
        if record.start < previous:
            raise TapwoodError(f"{path}: not sorted at {record.CHROM}:{record.POS}; sort it with bcftools sort")
        previous = record.start
        if edges.searchsorted(record.start, "right") % 2 == 0 or record.FILTER:
            continue
        ref = record.REF.upper()
        found = decode(reference.fetch(record.CHROM, record.start, record.start + len(ref)))
        if "N" in found:
            continue
        if found != ref:
            raise TapwoodError(
                f"{path}: REF at {record.CHROM}:{record.POS} is {ref[:20]}, but {reference.path} has {found[:20]}; "
                "use files of one genome build"
            )
        try:
            *genotype, phased = record.genotypes[0]
        except Exception as error:  # cyvcf2 raises the base class
            raise TapwoodError(f"{path}: no GT at {record.CHROM}:{record.POS}; give a VCF with genotypes") from error
        yield _Call(record, genotype, phased)


def _phase(calls: Iterable[_Call], seed: int) -> tuple[list[_Edit], list[_Edit]]:
    """Share the calls' alleles between two haplotypes, by the rules that `read_individual` gives."""
    haplotypes: tuple[list[_Edit], list[_Edit]] = [], []
    for record, genotype, phased in calls:
        pair = [_edit(record, index) for index in (genotype[0], genotype[-1])]
        choices = [pair]
        if not phased:
            choices = [pair, pair[::-1]]
            if _is_flipped(record, seed):
                choices.reverse()
        best = max(choices, key=lambda choice: sum(map(_fits, choice, haplotypes)))
        for edit, haplotype in zip(best, haplotypes, strict=True):
            if edit and _fits(edit, haplotype):
                haplotype.append(edit)
    return haplotypes


def _is_flipped(record: Variant, seed: int) -> bool:
    """Draw an unphased record's phase from its position alone, so that every region of a sample agrees on it."""

    def draw(purpose: str, place: int) -> int:
        digest = hashlib.blake2b(f"{seed} {purpose} {record.CHROM} {place}".encode(), digest_size=4).digest()
        return int.from_bytes(digest)

    is_stray = draw("stray", record.POS) % 100 < _STRAYS_IN_100
    return is_stray != (draw("block", record.POS // _LINKED) % 2 == 1)


def _edit(record: Variant, index: int) -> _Edit | None:
    """Return allele `index` of a record as an edit, or None if it is REF, missing, not all ACGT or too long.

    The bases that it shares with REF are trimmed, so that it overlaps its neighbours only if it must.
    """
    if not 0 < index <= len(record.ALT):
        return None
    ref, alt = record.REF.upper(), record.ALT[index - 1].upper()
    if alt == ref or set(alt) - set("ACGT") or max(len(ref), len(alt)) > MAX_ALLELE:
        return None
    tail = _shared_length(ref[::-1], alt[::-1])
    ref, alt = ref[: len(ref) - tail], alt[: len(alt) - tail]
    head = _shared_length(ref, alt)
    return _Edit(record.start + head, record.start + len(ref), alt[head:])


def _shared_length(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _fits(edit: _Edit | None, haplotype: list[_Edit]) -> bool:
    """Tell whether an edit neither overlaps one of a haplotype's recent edits nor has the same range as one."""
    return edit is None or not any(
        (edit.start < other.end and other.start < edit.end) or edit[:2] == other[:2] for other in haplotype[-_RECENT:]
    )


def _left_aligned(edits: list[_Edit], reference: Reference, contig: str) -> list[_Edit]:
    """Left-align each plain indel through its repeat (Tan et al. 2015), as far as the edit before it allows."""
    moved = [_Edit(0, 0, "")]
    for start, end, bases in edits:
        before = moved[-1]
        if start < before.end:
            continue
        if start == end == before.end and before.end - before.start > len(before.bases):
            moved[-1] = before._replace(bases=before.bases + bases)  # This insertion's anchor is deleted.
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


def _pack(edits: list[_Edit]) -> PlantedEdits:
    return PlantedEdits(
        np.array([edit.start for edit in edits], np.int64),
        np.array([edit.end for edit in edits], np.int64),
        np.cumsum([0, *(len(edit.bases) for edit in edits)]),
        encode("".join(edit.bases for edit in edits)),
    )
