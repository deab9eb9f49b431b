"""The aligner's accuracy benchmark's tables of where reads are placed: simulated ones, and real ones.

`placements` and `beside_minibwa` give a row for each read, so that the wrong and the lost can be listed.
"""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pysam
from aligner_command import OURS
from aligner_sets import EVERYTHING, AlignerSets
from bench import table
from read_sets import _write_pairs
from repeat_finder import repeats_of
from whole_sequence import WHOLE

from tapwood.align.settings import MINIBWA
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import MAX_INSERT, SimulationSettings

HUMAN = SimulationSettings(slippage="pcr-free", paralog_share=0)
_2X100, _2X50 = (replace(HUMAN, seed=3500 + length, read_length=length, insert_size=350) for length in (100, 50))


class Library(NamedTuple):
    settings: SimulationSettings
    single: int = 0
    """If this is not 0, only that many first bases of read 1 are kept."""


LIBRARIES = {
    "2x150": Library(replace(HUMAN, seed=3650, binned_qualities=True)),
    "2x100": Library(_2X100),
    "2x50": Library(_2X50),
    "plasma": Library(replace(HUMAN, seed=3667, binned_qualities=True, insert_size=167, insert_sd=25)),
    "1x100": Library(_2X100, 100),
    "1x35": Library(_2X50, 35),
}
CONVERTED = (
    *("hg002-31x", "hg001-52x", "hg001-7x", "hg002-pcr-65x", "hg001-exome"),
    *("hg001-chr22-33x", "hg001-str-2x250", "trio-abo/HG002.bam"),
)
REAL = (*CONVERTED, "taps-mouse-lambda", "taps-lambda-reversed", "bisulfite-tumours/CRC1.bam", "bisulfite-fastq")
"""Sets, or files in them. Those of `CONVERTED` are converted in silico."""
_FRAGMENTS = {"20": 276_000, "mhc": 30_000}
_SURE, _VERY_SURE = 20, 30
_MAPQ_EDGES = (0, 1, 4, 10, 20, 30, 40, 50, 60, 256)
_LEAST_OVERLAP = 0.1
"""A read is at a place if its alignment covers this share of it, so that clipping is no error."""
_FEWEST_BASES = 20
"""A read with fewer bases from the reference has no true place."""
_KEY = ["name", "mate"]
_CLASSES = {"all": "all", "alu": "Alus", "duplication": "duplications", "mhc": "MHC", "indel": "over indels"}


def _drawn(sets: AlignerSets, settings: SimulationSettings) -> Iterator[pysam.AlignedSegment]:
    """The simulator's reads, with their true alignments."""
    reference = sets.reference(WHOLE)
    for contig, fragments in _FRAGMENTS.items():
        bam = sets.work / f"drawn{settings.seed}-{contig}.bam"
        if not bam.exists():
            depth = fragments * 2 * settings.read_length / reference.lengths[contig]
            regions, truth, thin = sets.regions(WHOLE, contig), sets.truth(WHOLE)[0], replace(settings, depth=depth)
            simulate_sample(reference, truth, bam, regions=regions, settings=thin, threads=usable_cores())
        with pysam.AlignmentFile(str(bam)) as reads:
            yield from reads


def _true_place(read: pysam.AlignedSegment, length: int) -> tuple[int, int, bool] | None:
    """The span of a read's first bases, and whether it has a gap. None means that they are not from the reference."""
    if read.is_unmapped:
        return None
    places = read.get_reference_positions(full_length=True)
    places = places[-length:] if read.is_reverse else places[:length]
    known = [at for at, place in enumerate(places) if place is not None]
    if len(known) < _FEWEST_BASES:
        return None
    start, end = places[known[0]], places[known[-1]] + 1
    return start, end, not end - start == len(known) == known[-1] + 1 - known[0]


def simulated(sets: AlignerSets, name: str) -> tuple[Path, pd.DataFrame]:
    """A library's FASTQ, interleaved if it has pairs, and the true place of each of its reads that has one."""
    (settings, single), fastq, truth = LIBRARIES[name], sets.work / f"{name}.fq", sets.work / f"{name}.truth.pickle"
    if not truth.exists():
        length, records, rows = single or settings.read_length, {}, []
        for read in _drawn(sets, settings):
            if single and read.is_read2:
                continue
            key, bases = (read.query_name, 1 + read.is_read2), str(read.get_forward_sequence())[:length]
            qualities = pysam.array_to_qualitystring((read.get_forward_qualities() or array("B"))[:length])
            records[key] = f"@{read.query_name}\n{bases}\n+\n{qualities}\n"
            if place := _true_place(read, length):
                rows.append((*key, read.reference_name, *place, read.is_reverse, read.cigarstring, bases))
        fastq.write_text("".join(records[key] for key in sorted(records)))  # Names are hashes, so this shuffles.
        columns = [*_KEY, "true_contig", "true_start", "true_end", "indel", "true_reverse", "true_cigar", "bases"]
        with whole_file(truth) as partial:
            _with_classes(sets, pd.DataFrame(rows, columns=columns)).to_pickle(partial)
    return fastq, pd.read_pickle(truth)


def _with_classes(sets: AlignerSets, truth: pd.DataFrame) -> pd.DataFrame:
    """A read is in a repeat if its middle base is."""
    middles = ((truth.true_start + truth.true_end) // 2).to_numpy()
    for column, regions in zip(("alu", "duplication"), repeats_of(sets.reference(EVERYTHING)), strict=True):
        truth[column] = np.any(
            [regions.contains(name, middles) & (truth.true_contig == name) for name in _FRAGMENTS], 0
        )
    return truth.assign(mhc=truth.true_contig == "mhc")


def primary_records(bam: Path) -> pd.DataFrame:
    """A row for each mapped read."""
    with pysam.AlignmentFile(str(bam)) as reads:
        rows = [
            (
                *(read.query_name, 1 + read.is_read2, read.reference_name, read.reference_start, read.reference_end),
                *(read.is_reverse, read.mapping_quality, read.cigarstring, read.flag),
            )
            for read in reads
            if not (read.is_unmapped or read.is_secondary or read.is_supplementary)
        ]
    return pd.DataFrame(rows, columns=[*_KEY, "contig", "start", "end", "reverse", "mapq", "cigar", "flag"])


def _compared(expected: pd.DataFrame, prefix: str, bam: Path) -> pd.DataFrame:
    """Add each read's record, `mapped` and `right`. The columns of its expected place begin with `prefix`."""
    reads = expected.merge(primary_records(bam), how="left", on=_KEY, validate="one_to_one")
    contig, start, end = (reads[prefix + column] for column in ("contig", "start", "end"))
    overlap = np.minimum(end, reads.end) - np.maximum(start, reads.start)
    right = (contig == reads.contig) & (overlap >= _LEAST_OVERLAP * (end - start))
    return reads.assign(mapped=reads.contig.notna(), right=right)


def placements(sets: AlignerSets, library: str, aligner: str) -> pd.DataFrame:
    """A row for each simulated read. A read that the aligner dropped is not `mapped`, and has no MAPQ.

    The simulator's chimeras invert the rest of their fragment, and the true alignment clips that part. A read that is
    placed by it, on the other strand of the same fragment, is also right.
    """
    fastq, truth = simulated(sets, library)
    reads = _compared(truth, "true_", sets.bam([fastq], aligner))
    is_near = (reads.contig == reads.true_contig) & ((reads.start - reads.true_start).abs() < MAX_INSERT)
    is_inverted = is_near & (reads.reverse != reads.true_reverse) & reads.true_cigar.str.contains("S")
    return reads.assign(right=reads.right | is_inverted)


def _class_row(reads: pd.DataFrame) -> list[object]:
    sure = reads.mapq >= _SURE
    return [len(reads), f"{(sure & reads.right).mean():.3%}", (sure & ~reads.right).sum(), (~reads.mapped).sum()]


def _calibration(reads: pd.DataFrame) -> Iterator[str]:
    for least, beyond in itertools.pairwise(_MAPQ_EDGES):
        wrong = ~reads.right[reads.mapq.between(least, beyond - 1)]
        phred = f" (Q{abs(10 * np.log10(wrong.mean())):.0f})" if wrong.any() else ""
        yield f"{wrong.sum()} of {len(wrong)}{phred}"


def simulated_tables(sets: AlignerSets, aligners: Sequence[str], libraries: Iterable[str] = LIBRARIES) -> None:
    runs = {(name, aligner): placements(sets, name, aligner) for name in libraries for aligner in aligners}
    header = ["library", "aligner", "reads", f"right at MAPQ {_SURE}+", f"wrong at MAPQ {_SURE}+", "unmapped"]
    for column, title in _CLASSES.items():
        rows = ([*key, *_class_row(reads[reads[column]] if column in reads else reads)] for key, reads in runs.items())
        table(f"Simulated reads: {title}", header, rows)
    bins = [f"{a} to {b - 1}" if b > a + 1 else str(a) for a, b in itertools.pairwise(_MAPQ_EDGES[:-1])]
    header = ["library", "aligner", *bins, f"{_MAPQ_EDGES[-2]}+"]
    for title, in_mhc in ("outside the MHC", False), ("in the MHC", True):
        rows = ([*key, *_calibration(reads[reads.mhc == in_mhc])] for key, reads in runs.items())
        table(f"Wrongly placed reads by MAPQ, {title}", header, rows)


def real_fastqs(sets: AlignerSets, source: str) -> list[Path]:
    """The pairs of one of `REAL`."""
    name, _, file = source.partition("/")
    fastq, bam = sets.work / f"{name}.fq", sets.data / name / (file or "reads.bam")
    if not bam.exists():
        return [sets.data / name / f"reads_{mate}.fastq.gz" for mate in (1, 2)]
    if not fastq.exists():
        with whole_file(fastq) as partial:
            _write_pairs(sets.converted(name, 1, bam if file else None) if source in CONVERTED else bam, partial)
    return [fastq]


def beside_minibwa(sets: AlignerSets, source: str, aligner: str = OURS) -> pd.DataFrame:
    """A row for each real read that minibwa maps. `right` means that `aligner` puts it at the same place."""
    fastqs = real_fastqs(sets, source)
    theirs = primary_records(sets.bam(fastqs, MINIBWA)).set_index(_KEY).add_prefix("minibwa_").reset_index()
    return _compared(theirs, "minibwa_", sets.bam(fastqs, aligner))


def real_table(sets: AlignerSets, aligners: Sequence[str]) -> None:
    def row(source: str) -> list[object]:
        theirs = primary_records(sets.bam(real_fastqs(sets, source), MINIBWA))
        title = source + ", converted in silico" * (source in CONVERTED)
        cells: list[object] = [title, len(theirs), (theirs.mapq >= _VERY_SURE).sum()]
        if OURS in aligners:
            reads = beside_minibwa(sets, source).query(f"minibwa_mapq >= {_VERY_SURE}")
            cells += [f"{reads.right.mean():.3%}", (reads.mapped & ~reads.right).sum(), (~reads.mapped).sum()]
            cells += [(reads.right & (reads.mapq < _SURE)).sum()]
        return cells

    ours = ["at the same place", "elsewhere", "unmapped", f"the same, under MAPQ {_SURE}"] * (OURS in aligners)
    table("Real reads", ["reads", "minibwa maps", f"at MAPQ {_VERY_SURE}+", *ours], map(row, REAL))
