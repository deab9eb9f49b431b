"""Every file that can be written of a sample, by its name, with the sink that writes it.

The command line and the workflow both open their files here, by the table `_SINKS`. docs/architecture.md says
how a new one reaches users.
"""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tapwood.engine.loop import Sink
from tapwood.engine.sample_run import SampleRun
from tapwood.genotyping.ploidy import autosomes
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS, Columns
from tapwood.model.file import model_hash
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.cytosine_report import CX_COLUMNS, format_cytosines
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.output.haplotypes import asm_header, format_haplotype_counts, haplotype_header
from tapwood.output.header import CallOrigin, vcf_header
from tapwood.output.pat import PAT_COLUMNS
from tapwood.output.per_read import PER_READ_HEADER
from tapwood.output.settings import BIGWIG, CALLABLE, CX
from tapwood.sinks.bigwig import BigWigSink
from tapwood.sinks.haplotypes import AsmSink, PatSink, PerReadSink
from tapwood.sinks.lines import CallableSink, GvcfSink, LinesSink, VcfSink
from tapwood.sinks.modbam import BamSink
from tapwood.sinks.phase_check import PhaseCheck
from tapwood.sinks.tallies import FingerprintSink


class _File(NamedTuple):
    """A file that is about to be written, and what its header may say."""

    run: SampleRun
    outputs: Outputs
    path: Path
    sample: str
    command: str

    def open(self, header: str = "", columns: Columns = BED_COLUMNS) -> OutputFile:
        return self.outputs.open(self.path, header, columns)

    def open_vcf(self, blocks: bool) -> OutputFile:
        run, model = self.run, model_hash(self.run.model_file)
        library = run.engine.recipe.chemistry, run.profile, run.phase_file.parents
        origin = CallOrigin(self.sample, self.command, model, run.settled, run.calling, *library)
        return self.open(vcf_header(run.reference, origin, blocks), VCF_COLUMNS)


def _cpg_bed(file: _File) -> Sink:
    lines_of = functools.partial(format_bed, polarity=file.run.engine.recipe.chemistry.polarity)
    return LinesSink(file.open(BED_HEADER), lines_of, "records")


def _cpg_format(name: str, file: _File) -> Sink:
    return LinesSink(file.open(LAYOUTS[name].header, LAYOUTS[name].columns), LAYOUTS[name].lines, "methylation")


def _haplotype_bed(file: _File) -> Sink:
    lines_of = functools.partial(format_haplotype_counts, file.run.phase_file)
    return LinesSink(file.open(haplotype_header(file.run.phase_file)), lines_of, "haplotype_counts")


def _fingerprint(file: _File) -> Sink:
    run = file.run
    compared = autosomes(run.reference, run.profile.controls, run.calling.haploid)
    return FingerprintSink(file.outputs.reserve(file.path), run.reference, run.regions, compared)


_SINKS: dict[str, Callable[[_File], Sink]] = {
    "vcf": lambda file: VcfSink(file.open_vcf(blocks=False), file.run.engine.recipe),
    "gvcf": lambda file: GvcfSink(file.open_vcf(blocks=True), file.run.engine.recipe),
    "bed": _cpg_bed,
    **{name: functools.partial(_cpg_format, name) for name in LAYOUTS},
    BIGWIG: lambda file: BigWigSink(file.outputs, file.path, file.run.reference.lengths),
    CX: lambda file: LinesSink(file.open(columns=CX_COLUMNS), format_cytosines, "cytosines"),
    CALLABLE: lambda file: CallableSink(file.open()),
    "haplotype_bed": _haplotype_bed,
    "asm": lambda file: AsmSink(
        file.open(asm_header(file.run.phase_file)), file.run.outputs.asm_q, file.run.phase_file
    ),
    "per_read": lambda file: PerReadSink(file.open(PER_READ_HEADER)),
    "pat": lambda file: PatSink(file.open(columns=PAT_COLUMNS), file.run),
    "bam": lambda file: BamSink(file.outputs, file.path, file.run, file.command),
    "fingerprint": _fingerprint,
}


def open_sinks(
    run: SampleRun, outputs: Outputs, paths: Mapping[str, Path], sample: str = "", command: str = ""
) -> dict[str, Sink]:
    """Open a file of each named kind among `outputs`, and return their sinks. Headers name `sample` and `command`.

    If the run has a phased VCF, the sink that checks it is among them.
    """
    sinks = {name: _SINKS[name](_File(run, outputs, path, sample, command)) for name, path in paths.items()}
    return ({"phase_check": PhaseCheck(run.engine.recipe)} if run.phase_file.contigs else {}) | sinks
