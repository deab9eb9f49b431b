"""Read any caller's or truth VCF as a table of normalised alleles, however its records represent them."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapwood.evidence.classes import CLASS_NAMES, CPG, DENOVO, OTHER_SNV, allele_class
from tapwood.genome.bases import LETTERS, N, encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.codes import indel_codes
from tapwood.truth.edits import Edit
from tapwood.truth.places import along_genome, rows_by_value, touching
from tapwood.truth.record_edits import read_edits
from tapwood.truth.repeats import MOST_SHIFT, ContigText, left_aligned, repeat_end, repeat_kind
from tapwood.truth.vcf_file import VcfFile

logger = logging.getLogger(__name__)

ALLELE_KEY = ["contig", "position", "alt"]
"""The columns that identify an allele, and by which tables of alleles are sorted."""
SNV_CLASSES = {CLASS_NAMES[code]: code for code in (CPG, DENOVO, OTHER_SNV)}
INDEL_CLASSES = {"insertion": -1, "deletion": -2}

_CLASSES = np.fromfunction(np.vectorize(allele_class), (N + 1,) * 4, dtype=int).astype(np.int8)
"""The class of an SNV, indexed by the base before it, its REF, the base after it and its ALT."""
_FETCH_SPAN = 1 << 20
"""The most bases whose SNVs are checked against one fetch from the reference."""
_NORMAL = np.dtype(
    [("position", "i8"), ("alt", "i8"), ("reach", "i8"), ("length", "i4"), ("allele_class", "i1"), ("repeat", "i1")]
)
"""The normalised form of an edit. `Variants` describes the fields."""
DESCRIPTION = ["contig", *(_NORMAL.names or ())]
"""The columns that belong to an allele itself, in whichever file it is."""


class Variants(NamedTuple):
    """The alleles of one sample. In each table `contig` is an index into the reference's list of contigs.

    `alleles` has one row for each `ALLELE_KEY`, in that order, called or not. Each is an SNV or a left-aligned indel:

    - `position` is 0-based: an SNV's own base, or the anchor base before an indel.
    - `alt` is an SNV's base code, or the code of an indel from `codes.py`.
    - `reach` is the position after an SNV, or where an indel would end if it were right-aligned.
    - `length` is the number of bases inserted or deleted, and 0 for an SNV.
    - `allele_class` is a value of `SNV_CLASSES` or `INDEL_CLASSES`, and `repeat` an indel's index in `REPEAT_NAMES`.
    - `copies` counts the chromosomes that passing records give the allele, out of `ploidy`. A call has at least one.
    - `quality` is QUAL and `probability` is FORMAT `ML`, or NaN. If a record calls the allele, they are that record's.

    `edits` has the called alleles as the file writes them, in the order of their `ALLELE_KEY`, with an `Edit`'s fields,
    the number of their `record`, and the `sides` of it that carry them. Only these can be laid along a haplotype: an
    indel may be left-aligned past its neighbour.

    `unassessed` has the called alleles that cannot be split into edits. From `start` to `end` lie the reference bases
    of the record, less the padding if the allele is `complex`: if it replaces bases with another number of others.
    """

    alleles: pd.DataFrame
    edits: pd.DataFrame
    unassessed: pd.DataFrame

    @property
    def snvs(self) -> pd.DataFrame:
        return self.alleles[self.alleles.length == 0]


def read_variants(path: Path, reference: Reference, regions: Regions | None = None, is_truth: bool = False) -> Variants:
    """Read the first sample's alleles that the file writes in `regions`, or anywhere if that is None.

    A QUAL that is no number is refused, unless the file is a truth set, whose QUAL counts for nothing.
    """
    contigs = list(reference.lengths)
    with VcfFile(path, check_quality=not is_truth) as file:
        reference.check_lengths(path, {name: length for name, length in file.contigs.items() if length})
        reference.check_names(path, file.contigs)
        if len(file.samples) > 1:
            logger.warning("%s: has %d samples; only the first, %s, is used", path, len(file.samples), file.samples[0])
        # For most of a genome, one pass that drops the rows without an ALT is faster than the index.
        is_small = regions is not None and 2 * regions.bases < sum(reference.lengths.values())
        edits, unassessed = read_edits(file, contigs, regions if is_small else None)
        reference.check_names(path, file.contigs)
        reference.warn_of_unknown(path, "records", file.skipped)
    if regions is not None:
        edits, unassessed = (table[touching(table, regions, contigs)] for table in (edits, unassessed))
    normal = _normalised(edits, path, reference)
    edits = edits.assign(**{name: normal[name] for name in DESCRIPTION[1:]})
    # An allele takes its scores from its first row, so calls sort before rejected rows, and then high scores first.
    preference = (-edits.quality, -edits.probability, edits.copies == 0)
    edits = edits.iloc[np.lexsort((*preference, edits.alt, along_genome(edits.contig, edits.position)))]
    spelling = edits.loc[edits.copies > 0, [*ALLELE_KEY, *Edit._fields, "record", "sides"]]
    return Variants(_joined(edits), spelling.reset_index(drop=True), unassessed.reset_index(drop=True))


def surroundings(regions: Regions) -> Regions:
    """Return `regions` widened by `MOST_SHIFT`, to take in records that represent their alleles in another way."""
    return Regions({contig: (regions[contig] + [-MOST_SHIFT, MOST_SHIFT]).clip(0) for contig in regions})


def complex_regions(unassessed: pd.DataFrame, contigs: list[str]) -> Regions:
    """Return the bases replaced by complex alleles that were not split. What is true there is unknown."""
    found = unassessed[unassessed["complex"]]
    spans = found[["start", "end"]].to_numpy()
    return Regions({contigs[number]: spans[rows] for number, rows in rows_by_value(found.contig.to_numpy())})


def first_of_each(alleles: pd.DataFrame) -> np.ndarray:
    """Return whether each row of a table sorted by `ALLELE_KEY` is the first with its key."""
    is_first = np.ones(len(alleles), bool)
    is_first[1:] = np.any([np.diff(alleles[column]) != 0 for column in ALLELE_KEY], axis=0)
    return is_first


def _normalised(edits: pd.DataFrame, path: Path, reference: Reference) -> np.ndarray:
    """Return a `_NORMAL` row for each edit. Refuse a REF that disagrees with the reference, unless that has N."""
    contigs, normal = list(reference.lengths), np.zeros(len(edits), _NORMAL)
    for number, rows in rows_by_value(edits.contig.to_numpy()):
        contig, on_contig = contigs[number], edits.iloc[rows]
        if (end := on_contig.end.max()) > reference.lengths[contig]:
            raise TapwoodError(
                f"{path}: has a variant at {contig}:{end}, but {contig} has {reference.lengths[contig]:,} "
                f"bases in {reference.path}; use files of one genome build"
            )
        is_snv = ((on_contig.start < on_contig.end) & (on_contig.bases != "")).to_numpy()
        normal[rows[is_snv]] = _normal_snvs(on_contig[is_snv], contig, path, reference)
        normal[rows[~is_snv]] = _normal_indels(on_contig[~is_snv], contig, path, reference)
    return normal


def _normal_snvs(snvs: pd.DataFrame, contig: str, path: Path, reference: Reference) -> np.ndarray:
    positions = snvs.start.to_numpy()
    refs, alts = encode("".join(snvs.written_ref.tolist())), encode("".join(snvs.bases.tolist()))
    normal = np.zeros(len(snvs), _NORMAL)
    normal["position"], normal["alt"], normal["reach"] = positions, alts, positions + 1
    for _, rows in rows_by_value(positions // _FETCH_SPAN):
        first, last = int(positions[rows].min()), int(positions[rows].max())
        bases = reference.fetch(contig, first - 1, last + 2)
        before, base, after = (bases[positions[rows] - first + shift] for shift in range(3))
        for wrong in np.flatnonzero((base != refs[rows]) & (base != N))[:1]:
            letters = LETTERS[refs[rows[wrong]]], LETTERS[base[wrong]]
            raise _wrong_ref(path, reference, contig, positions[rows[wrong]], *letters)
        normal["allele_class"][rows] = _CLASSES[before, refs[rows], after, alts[rows]]
    return normal


def _normal_indels(indels: pd.DataFrame, contig: str, path: Path, reference: Reference) -> np.ndarray:
    text, normal = ContigText(reference, contig), np.zeros(len(indels), _NORMAL)
    inserted = []
    for row, (start, end, bases, written) in enumerate(indels[[*Edit._fields, "written_ref"]].to_numpy().tolist()):
        if written != (found := text.between(end - len(written), end)):
            for at, (letter, base) in enumerate(zip(written, found, strict=True), end - len(written)):
                if letter != base != "N" and letter in LETTERS[:N]:
                    raise _wrong_ref(path, reference, contig, at, letter, base)
        indel = left_aligned(Edit(start, end, bases), text)
        reach, kind = repeat_end(indel, text), INDEL_CLASSES["insertion" if bases else "deletion"]
        normal[row] = indel.start - 1, 0, reach, len(bases) + end - start, kind, repeat_kind(indel, reach, text)
        inserted.append(indel.bases)
    deleted = (indels.end - indels.start).to_numpy()
    normal["alt"] = indel_codes(deleted, normal["length"] - deleted, encode("".join(inserted)))
    return normal


def _wrong_ref(path: Path, reference: Reference, contig: str, position: int, written: str, found: str) -> TapwoodError:
    return TapwoodError(
        f"{path}: REF is {written} at {contig}:{position + 1}, but {reference.path} has {found}; "
        "use files of one genome build"
    )


def _joined(edits: pd.DataFrame) -> pd.DataFrame:
    """Add up the copies of an allele that several records hold, as `1|0` and `0|1` make a homozygote."""
    firsts = np.flatnonzero(first_of_each(edits))
    joined = edits[[*DESCRIPTION, "ploidy", "quality", "probability"]].iloc[firsts].reset_index(drop=True)
    probability = joined.probability.astype(np.float64)
    return joined.assign(
        copies=np.minimum(np.add.reduceat(edits.copies.to_numpy(), firsts), joined.ploidy).astype(np.int16),
        # htslib holds 32-bit floats. Rounding restores the written decimal, so that 0.9 stays on a bin's edge.
        probability=probability.where(probability.between(0, 1)).round(7),
    )
