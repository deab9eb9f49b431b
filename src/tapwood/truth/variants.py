"""Read any caller's or truth VCF as a table of SNV alleles, however its records spell them."""

import logging
import math
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cyvcf2 import Variant

from tapwood.chemistry.conversion import allele_class
from tapwood.genome.bases import LETTERS, N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.vcf_file import VcfFile

logger = logging.getLogger(__name__)

_CODE = {letter: code for code, letter in enumerate(LETTERS[:N])}
_CLASSES = np.fromfunction(np.vectorize(allele_class), (N + 1,) * 4, dtype=int).astype(np.int8)
_FETCH_SPAN = 1 << 20
_UNKNOWN_GENOTYPE = (-1, -1)
_SNV_COLUMNS = {
    "contig": np.int32,
    "position": np.int64,
    "ref": np.uint8,
    "alt": np.uint8,
    "copies": np.int32,
    "ploidy": np.int32,
    "quality": np.float64,
    "probability": np.float64,
}
_INDEL_COLUMNS = {"contig": np.int32, "start": np.int64, "end": np.int64, "complex": bool}
ALLELE_KEY = ["contig", "position", "alt"]


class Variants(NamedTuple):
    """The alleles of one sample. In both tables `contig` is a place in the reference's list of contigs.

    `snvs` has one row for each `ALLELE_KEY`, in that order, called or not:

    - `position` is 0-based, and `ref` and `alt` are base codes.
    - `copies` counts the chromosomes that passing records give the allele, out of `ploidy`. A call has at least one.
    - `quality` is QUAL and `probability` is FORMAT `ML`, or NaN. If a record calls the allele, they are that record's.
    - `allele_class` is the code of `cpg`, `denovo` or `other`.

    `indels` has one row for each called allele that is not made of SNVs. From `start` to `end` lie the reference
    bases of its record, less the padding if it is `complex`: if it replaces bases with another number of others.
    """

    snvs: pd.DataFrame
    indels: pd.DataFrame


def read_variants(path: Path, reference: Reference, regions: Regions | None = None, is_truth: bool = False) -> Variants:
    """The first sample's SNV alleles in `regions`, and its other alleles that touch them.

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
        found = decompose(file, contigs, regions if is_small else None)
        reference.check_names(path, file.contigs)
        reference.warn_of_unknown(path, "records", file.skipped)
    snvs, indels = found if regions is None else restrict(found, regions, contigs)
    snvs = snvs.assign(allele_class=_classify(snvs, path, reference))
    return Variants(_join_records(snvs), indels.reset_index(drop=True))


def decompose(file: VcfFile, contigs: list[str], regions: Regions | None = None) -> Variants:
    """One row for each allele of each record, not yet joined or compared with a reference."""
    numbers = {contig: number for number, contig in enumerate(contigs)}
    snvs, indels = array("d"), array("d")  # flat, since a tuple for each row of a genome would take gigabytes
    for record, genotype in _genotyped(file, file.records(contigs, regions)):
        contig, start, ref = numbers[record.CHROM], record.start, record.REF.upper()
        passes = (record.FILTER or "PASS").upper() == "PASS"
        quality = math.nan if record.QUAL is None else record.QUAL
        alts = record.ALT
        probabilities = _probabilities(record, len(alts)) if file.has_probabilities else [math.nan] * len(alts)
        for number, alt in enumerate(map(str.upper, alts), 1):
            copies = (genotype.count(number) if genotype else 1) if passes else 0
            if len(alt) == len(ref) and alt.isalpha():
                support = (copies, len(genotype or _UNKNOWN_GENOTYPE), quality, probabilities[number - 1])
                for offset, (old, new) in enumerate(zip(ref, alt, strict=True)):
                    if old != new and old in _CODE and new in _CODE:
                        snvs.extend((contig, start + offset, _CODE[old], _CODE[new], *support))
            elif copies and alt not in ("*", ".", "<*>", "<NON_REF>"):
                indels.extend((contig, *_indel_span(start, ref, alt)))
    table = _table(snvs, _SNV_COLUMNS)
    # htslib holds 32-bit floats. Rounding restores the written decimal, so that 0.9 stays on a bin's edge.
    table["probability"] = table.probability.where(table.probability.between(0, 1)).round(7)
    return Variants(table, _table(indels, _INDEL_COLUMNS))


def restrict(variants: Variants, regions: Regions, contigs: list[str]) -> Variants:
    """The SNVs whose own base is in `regions`, and the other alleles that have any base there."""
    snvs, indels = variants
    return Variants(snvs[inside(snvs, regions, contigs)], indels[_touching(indels, regions, contigs)])


def inside(snvs: pd.DataFrame, regions: Regions, contigs: list[str]) -> np.ndarray:
    """Which rows lie in `regions`."""
    found = np.zeros(len(snvs), bool)
    for number, rows in rows_by_value(snvs.contig.to_numpy()):
        found[rows] = regions.contains(contigs[number], snvs.position.to_numpy()[rows])
    return found


def rows_by_value(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct integer, in order, with the rows that hold it."""
    order = np.argsort(values, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        if len(rows):
            yield int(values[rows[0]]), rows


def complex_regions(indels: pd.DataFrame, contigs: list[str]) -> Regions:
    """The bases that complex alleles replace. Whether an SNV there is true depends on how the allele is aligned."""
    indels = indels[indels["complex"]]
    spans = indels[["start", "end"]].to_numpy()
    return Regions({contigs[number]: spans[rows] for number, rows in rows_by_value(indels.contig.to_numpy())})


def _genotyped(file: VcfFile, records: Iterable[Variant]) -> Iterator[tuple[Variant, list[int]]]:
    """Each record with its allele numbers, -1 where missing and none without a GT. An exact repeat is dropped."""
    place = None
    seen: set[tuple] = set()
    warned = False
    for record in records:
        try:
            genotype = record.genotypes[0][:-1]  # the last item is the phase
        except Exception:  # cyvcf2 has no safer test for a GT on a lazy record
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
    values = record.format("ML", float)
    found = [] if values is None else values.tolist()[0]
    return found + [math.nan] * (alts - len(found))


def _indel_span(start: int, ref: str, alt: str) -> tuple[int, int, bool]:
    if alt.isalpha():
        left = _shared_prefix(ref, alt)
        right = _shared_prefix(ref[left:][::-1], alt[left:][::-1])
        if left + right < min(len(ref), len(alt)):
            return start + left, start + len(ref) - right, True
    return start, start + len(ref), False


def _shared_prefix(one: str, other: str) -> int:
    most = min(len(one), len(other))
    return next((i for i in range(most) if one[i] != other[i]), most)


def _table(values: array, columns: dict) -> pd.DataFrame:
    rows = np.frombuffer(values).reshape(-1, len(columns))
    return pd.DataFrame({name: rows[:, i].astype(dtype) for i, (name, dtype) in enumerate(columns.items())})


def _touching(indels: pd.DataFrame, regions: Regions, contigs: list[str]) -> np.ndarray:
    found = np.zeros(len(indels), bool)
    for number, rows in rows_by_value(indels.contig.to_numpy()):
        starts, ends = regions[contigs[number]].T
        begun = np.searchsorted(starts, indels.end.to_numpy()[rows], side="left")
        found[rows] = begun > np.searchsorted(ends, indels.start.to_numpy()[rows], side="right")
    return found


def _classify(snvs: pd.DataFrame, path: Path, reference: Reference) -> np.ndarray:
    """Each row's allele class. Refuses a REF that disagrees with the reference, unless that is masked with N."""
    contigs = list(reference.lengths)
    positions, refs, alts = (snvs[column].to_numpy() for column in ("position", "ref", "alt"))
    classes = np.empty(len(snvs), np.int8)
    for number, on_contig in rows_by_value(snvs.contig.to_numpy()):
        contig = contigs[number]
        for _, in_span in rows_by_value(positions[on_contig] // _FETCH_SPAN):
            rows = on_contig[in_span]
            first, last = int(positions[rows].min()), int(positions[rows].max())
            if last >= reference.lengths[contig]:
                raise TapwoodError(
                    f"{path}: has a variant at {contig}:{last + 1}, but {contig} has {reference.lengths[contig]:,} "
                    f"bases in {reference.path}; use files of one genome build"
                )
            bases = reference.fetch(contig, first - 1, last + 2)
            before, base, after = (bases[positions[rows] - first + shift] for shift in range(3))
            for wrong in np.flatnonzero((base != refs[rows]) & (base != N))[:1]:
                raise TapwoodError(
                    f"{path}: REF is {LETTERS[refs[rows[wrong]]]} at {contig}:{positions[rows[wrong]] + 1}, but "
                    f"{reference.path} has {LETTERS[base[wrong]]}; use files of one genome build"
                )
            classes[rows] = _CLASSES[before, refs[rows], after, alts[rows]]
    return classes


def _join_records(snvs: pd.DataFrame) -> pd.DataFrame:
    """Add up the copies of an allele that several records hold, as `1|0` and `0|1` make a homozygote."""
    ranked = snvs.assign(called=snvs.copies > 0).sort_values(
        [*ALLELE_KEY, "called", "probability", "quality"], ascending=[True] * len(ALLELE_KEY) + [False] * 3
    )
    firsts = np.flatnonzero(~ranked.duplicated(ALLELE_KEY))
    joined = ranked.iloc[firsts].drop(columns="called").reset_index(drop=True)
    return joined.assign(copies=np.minimum(np.add.reduceat(ranked.copies.to_numpy(), firsts), joined.ploidy))
