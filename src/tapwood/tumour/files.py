"""Write a tumour's files: its somatic VCF, its segments, its molecules at known mutations, and its JSON."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tapwood.engine.loop import Report
from tapwood.engine.sample_run import SampleRun
from tapwood.evidence.given import GivenAlleles
from tapwood.genome.bases import decode
from tapwood.genotyping.calls import MAX_QUALITY
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.model.file import model_hash
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.header import somatic_header
from tapwood.output.text import Lines
from tapwood.qc.summary import as_json
from tapwood.tumour.candidates import fractions_of
from tapwood.tumour.figures import figures_of, in_words
from tapwood.tumour.pair import Findings, examine
from tapwood.tumour.posterior import FILTERS, GERMLINE, MAYBE_GERMLINE, PASS
from tapwood.tumour.purity import Call

log = logging.getLogger(__name__)

_SEGMENTS = "#chr start end change copies minor_copies log2_ratio minor_fraction bins snvs purity"
_MOLECULES = "#chr start end ref alt ref_molecules alt_molecules fraction"
_NO_NORMAL = (
    "without a normal, a somatic variant at a fraction that the germline could give cannot be told from an inherited "
    "one; {maybe_germline:,} such alleles do not pass, and those that do may still be a paralog's or the blood's"
)

_Line = tuple[int, int, str]
"""A line's start, its end and its text."""


def write_tumour(
    tumour: SampleRun,
    normal: SampleRun | None,
    names: Sequence[str],
    mutations: Mapping[str, GivenAlleles],
    paths: Mapping[str, Path],
    command: str,
    report: Report | None = None,
) -> None:
    """Call a tumour, and write those of `vcf`, `segments`, `molecules` and `json` that `paths` names.

    `names` are the tumour's and any normal's.
    """
    chemistries = [run.profile.chemistry_name for run in (tumour, normal) if run]
    headers = {
        "vcf": (
            somatic_header(tumour.reference, names, chemistries, command, model_hash(tumour.model_file)),
            VCF_COLUMNS,
        ),
        "segments": (_SEGMENTS.replace(" ", "\t") + "\n", BED_COLUMNS),
        "molecules": (_MOLECULES.replace(" ", "\t") + "\n", BED_COLUMNS),
    }
    with Outputs(tumour.reference.longest) as outputs:
        files = {name: outputs.open(paths[name], *headers[name]) for name in headers if name in paths}
        json_path = outputs.reserve(paths["json"]) if "json" in paths else None
        found = examine(tumour, normal, mutations, "segments" in paths, report)
        figures = figures_of(names[0], names[1] if normal else None, found)
        if "vcf" in files:
            _write_vcf(files["vcf"], found, len(names), tumour.calling.all_candidates)
        for contig, calls in itertools.groupby(
            found.copy_number.calls if found.copy_number else (), lambda call: call.segment.contig
        ):
            _add(files["segments"], contig, [_segment_line(call, figures["purity"]) for call in calls])
        for contig in filter(found.known.__contains__, tumour.reference.lengths if "molecules" in files else ()):
            _add(files["molecules"], contig, list(_molecule_lines(contig, found)))
        if json_path:
            json_path.write_text(as_json(figures))
    for words in in_words(figures):
        log.info("%s: %s", names[0], words)
    for warning in [*found.warnings, *([] if normal else [_NO_NORMAL.format(**figures)])]:
        log.warning("%s: %s", names[0], warning)


def _add(file: OutputFile, contig: str, lines: Sequence[_Line]) -> None:
    if lines:
        starts, ends, texts = zip(*lines, strict=True)
        file.add(
            contig,
            file.piece_of(Lines.of([f"{contig}\t{text}\n".encode() for text in texts], *np.array([starts, ends]))),
        )


def _spelt(alleles: GivenAlleles) -> Iterator[tuple[int, str, str]]:
    """Yield each allele's position, REF and ALT."""
    bases = decode(alleles.bases)
    for first, position, span, length in alleles.rows.tolist():
        yield position, bases[first : first + span], bases[first + span : first + span + length]


def _write_vcf(file: OutputFile, found: Findings, samples: int, lists_all: bool) -> None:
    """Write a record for each allele that passes, or for each candidate. Passing ones are few enough for Python."""
    first = 0
    for contig, (alleles, rows) in found.candidates.items():
        probabilities, filters = (each[first : first + len(rows)] for each in found.verdicts[:2])
        listed, first, lines = np.flatnonzero((filters == PASS) | lists_all), first + len(rows), []
        own = rows.take(listed)
        evidence = zip(
            *(each[:, :samples].tolist() for each in (own["depths"], own["refs"], own["alts"], fractions_of(own))),
            strict=True,
        )
        judged = zip(
            _spelt(alleles.take(listed)),
            probabilities[listed].tolist(),
            filters[listed].tolist(),
            evidence,
            strict=True,
        )
        for (position, ref, alt), probability, outcome, counts in judged:
            quality = min(-10 * math.log10(max(1 - probability, 1e-10)), MAX_QUALITY) + 0.0
            in_normal = {GERMLINE: "0/1", MAYBE_GERMLINE: "./."}.get(outcome, "0/0")
            genotypes, scores = ("0/1", in_normal), (f"{probability:.4f}", ".")
            cells = [
                f"{genotype}:{depth}:{refs},{alts}:{f'{fraction:.4g}' if refs + alts else '.'}:{score}"
                for genotype, score, depth, refs, alts, fraction in zip(genotypes, scores, *counts, strict=False)
            ]
            info = "SOMATIC" if outcome == PASS else "."
            start = f"{position + 1}\t.\t{ref}\t{alt}\t{quality:.1f}\t{FILTERS[outcome]}\t{info}\tGT:DP:AD:AF:ML"
            lines.append((position, position + len(ref), "\t".join([start, *cells])))
        _add(file, contig, lines)


def _segment_line(call: Call, purity: float | None) -> _Line:
    segment = call.segment
    measures = round(segment.log2_ratio, 3), segment.minor_fraction, len(segment.log_ratios), segment.snvs, purity
    cells = segment.start, segment.end, call.change, call.copies, call.minor_copies, *measures
    return segment.start, segment.end, "\t".join("." if cell is None else str(cell) for cell in cells)


def _molecule_lines(contig: str, found: Findings) -> Iterator[_Line]:
    known = np.flatnonzero(found.known[contig].is_known)
    counted = zip(_spelt(found.known[contig].alleles.take(known)), found.molecules[contig][known].tolist(), strict=True)
    for (position, ref, alt), (refs, alts) in counted:
        end, fraction = position + len(ref), f"{alts / (refs + alts):.4g}" if refs + alts else "."
        yield position, end, f"{position}\t{end}\t{ref}\t{alt}\t{refs}\t{alts}\t{fraction}"
