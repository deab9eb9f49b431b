"""Compare the stages on the GPU with those on the CPU, whose own tests hold them to pysam."""

import gzip
import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pysam
from builders import (
    clipped_at_a_change,
    evidence_of,
    mistreated_reads,
    random_bases,
    random_reads,
    write_bam,
    write_fasta,
)

from tapwood.chemistry.table import ChemistryTable
from tapwood.engine import gpu_reads
from tapwood.genome.reference import Reference
from tapwood.hts import bgzf
from tapwood.model.file import load_model
from tapwood.model.starter import STARTER_MODEL
from tapwood.runtime.errors import NotForGpuError, TapwoodError
from tapwood.simulate.bam import deflate
from tapwood.truth.sites import read_sites


def assert_parsed_alike(bams, fasta, **options):
    """Every product up to the features, or with a model the scores.

    Returns the number of sites, or raises if the GPU leaves any to the CPU.
    """

    more = "cytosine_counts", "genotyped_bins", "target_parts", "reference_runs", "cpg_confidence", "costs", "features"
    more += ("grades",)
    more += ("scores",) * ("model" in options) + ("given_calls",) * ("given" in options)

    def refuse(_reader, _window, reason):
        raise NotForGpuError(reason)

    with (
        mock.patch.object(gpu_reads, "open_gpu_reader", lambda reads, _: gpu_reads.GpuReader(reads, 3 << 28)),
        mock.patch.object(gpu_reads, "group_windows", lambda windows, _: [[window] for window in windows]),
        mock.patch.object(gpu_reads.GpuReader, "_say", refuse),
    ):
        on_gpu = evidence_of(bams, fasta, "counts", "clusters", "epireads", *more, device="gpu", **options)
    try:
        on_cpu = evidence_of(bams, fasta, "counts", "clusters", "epireads", *more, **options)
    except TapwoodError as error:
        raise AssertionError("only the CPU refuses this") from error
    for (_, found), (_, expected) in zip(on_gpu, on_cpu, strict=True):
        for name in ("read_counts", "sites", "cpgs", "callable_runs", *more):
            assert np.array_equal(getattr(found, name), getattr(expected, name)), name
        assert np.array_equal(found.counts.fragments, expected.counts.fragments)
        assert all(map(np.array_equal, found.alleles, expected.alleles))
        assert _by_site(found) == _by_site(expected)
        assert np.array_equal(found.clusters.rows, expected.clusters.rows)
        assert _segments(found.clusters) == _segments(expected.clusters)
        assert _epireads(found) == _epireads(expected)
    return sum(len(result.sites) for _, result in on_cpu)


def _by_site(result):
    starts, words = result.observations
    return [sorted(some.tolist()) for some in np.split(np.column_stack([words, result.fragment_ids]), starts[1:-1])]


def _segments(clusters):
    fields = clusters.segments[["cluster", "fragment", "word", "anchors", "strand", "length", "first"]].tolist()
    return sorted((*rest, clusters.bases[first : first + length].tobytes()) for *rest, length, first in fields)


def _epireads(result):
    fields = ["key", "start", "end", "insert", "first_cpg", "flags", "mapq"]
    return sorted(
        (*row[fields].tolist(), bytes(shown))
        for rows, data, _ in result.epireads
        for row, shown in zip(rows, np.split(data, rows["first"][1:]), strict=False)
        if row["flags"]
    )


def cut_into_blocks(bam, count, seed=0):
    """Rewrite a BAM with its blocks cut anywhere, and empty ones among them."""
    data = gzip.decompress(bam.read_bytes())
    cuts = {*np.random.default_rng(seed).integers(30, len(data), count).tolist(), *range(0, len(data), 60_000)}
    spans = itertools.pairwise([*sorted(cuts), len(data)])
    blocks = [deflate(data[start:end]) + bgzf.EOF_BLOCK * (end % 5 == 0) for start, end in spans]
    bam.write_bytes(b"".join(blocks) + bgzf.EOF_BLOCK)
    pysam.index(str(bam))
    return bam


def small_sample(folder):
    """Two files and settings that take every step through most of its branches."""
    bases, more = random_bases(400, 7), random_bases(400, 8)
    reads, lost = random_reads(bases, 40, 7), mistreated_reads(more, 12, 7)[1]
    bases, lost = (
        bases + more,
        [replace(read, start=read.start + 400, mate_start=read.mate_start + 400) for read in lost],
    )
    reads += clipped_at_a_change(bases, 600, 5, random_bases(30, 9), methylated=True)[::3]
    bams = [
        cut_into_blocks(write_bam(folder / f"{n}.bam", {"chr1": bases}, reads[n::2] + lost * n), 5) for n in range(2)
    ]
    options = {"mask_ot": (3, 0, 8, 5), "max_coverage": 4, "callable_depth": 3, "regions": ["chr1:2-800"]}
    options["chemistry"] = ChemistryTable(wrong_strand=0.05, priors=dict.fromkeys(["CAC", "CTG"], [1 / 11] * 11))
    options["model"] = load_model(STARTER_MODEL)
    fasta, header = write_fasta(folder / "ref.fa", {"chr1": bases}), "#CHROM POS ID REF ALT QUAL FILTER INFO\n"
    lines = [f"chr1 {at + 1} . {bases[at : at + 2]} {bases[at]},{bases[at]}CGT,TT . . .\n" for at in range(5, 790, 29)]
    (folder / "sites.vcf").write_text("##fileformat=VCFv4.2\n" + "".join([header, *lines]).replace(" ", "\t"))
    return assert_parsed_alike(bams, fasta, given=read_sites(folder / "sites.vcf", Reference(fasta)), **options)
