"""Check one sample in memory: call it into a temporary folder, and summarise the result as the workflow does."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

from tapwood.genome.regions import Regions
from tapwood.pipeline.call import CallJob, call_sample
from tapwood.qc.controls import check_controls
from tapwood.qc.settings import SpikeIns
from tapwood.qc.summary import Finished, Summary, summarise
from tapwood.reads.alignments import Alignments


def check_sample(
    alignments: Alignments,
    regions: Regions,
    job: CallJob,
    spike_ins: SpikeIns,
    report: Callable[[int, int], None] | None = None,
) -> Summary:
    """The job's own outputs are not written."""
    check_controls(alignments.reference, spike_ins)
    with tempfile.TemporaryDirectory(prefix="tapwood-") as folder:
        vcf, bed = Path(folder, "calls.vcf.gz"), Path(folder, "cpg.bed.gz")
        calling = dataclasses.replace(job.calling, variants_only=True)
        job = dataclasses.replace(job, vcf=vcf, bed=bed, calling=calling, thorough_profile=True)
        called = call_sample(alignments, regions, job, report)
        finished = Finished(job.sample, vcf, bed, called.profile, called.fates)
        return summarise(alignments, finished, job.parse, spike_ins, job.threads)
