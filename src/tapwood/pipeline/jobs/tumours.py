"""The job that calls a tumour or a plasma sample."""

import shlex
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.sample_run import SampleRun
from tapwood.engine.store import read_given
from tapwood.genotyping.settings import CallSettings
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.tumour.files import write_tumour


def somatic(
    sample: str,
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    mutations: Path | None,
    normal: list[str],
    normal_reads: list[Path],
    normal_profile: Path | None,
    normal_parse: ParseSettings,
    normal_chemistry: Chemistry,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    spike_ins: SpikeIns,
    compute: Compute,
    files: dict[str, Path],
) -> None:
    """Write a tumour's files. `normal` holds its normal's name, or is empty if it has none."""
    tumour = SampleRun(
        compute, reference, reads, regions, model, profile, parse, chemistry, spike_ins, calling, is_tumour=True
    )
    matched = SampleRun(compute, reference, normal_reads, regions, None, normal_profile, normal_parse, normal_chemistry)
    words = ["tapwood", "somatic", *map(str, reads), *(f"--normal={path}" for path in normal_reads), f"-r{reference}"]
    names, command = [sample, *normal], shlex.join([*words, *(f"-l{each}" for each in regions)])
    write_tumour(tumour, matched if normal else None, names, read_given(mutations), files, command)
