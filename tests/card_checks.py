"""Compare the GPU's parser with the CPU's, whose own tests hold it to pysam."""

import gzip
import itertools

import numpy as np
import pysam
from builders import random_bases, random_reads, write_bam, write_fasta

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.windows import plan_windows
from tapwood.evidence import parse, parse_gpu
from tapwood.features.extract import FeatureExtractor
from tapwood.genome.reference import Reference
from tapwood.genome.regions import parse_regions
from tapwood.hts import bgzf
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime import cuda as card
from tapwood.simulate.bam import deflate


def assert_parsed_alike(bams, fasta, regions=(), window_bytes=1 << 22, **options):
    """The evidence, the reads' fates and the features. Returns the number of sites."""
    alignments, settings = Alignments(bams, Reference(fasta)), ParseSettings(**options)
    lane, sites = card.Lane(1 << 28), 0
    on_cpu, on_gpu = FeatureExtractor(Chemistry(), "cpu"), FeatureExtractor(Chemistry(), "gpu")
    for window in plan_windows(alignments, parse_regions(regions, alignments.reference), window_bytes):
        expected, fates = parse.parse_window(alignments, window, settings)
        with lane.working():
            fetched = parse_gpu.fetch_window(alignments, window, settings, lambda size: np.empty(size, np.uint8))
            found = parse_gpu.parse_window(lane, fetched, lambda: None)
            assert np.array_equal(found.fates, fates)
            for name in ("sites", "starts", "cpgs", "callable"):
                assert np.array_equal(getattr(found.on_host, name), getattr(expected, name)), name
            if len(expected.sites):
                words = lane.download(found.on_card.observations)
                assert _by_site(words, expected.starts) == _by_site(expected.observations, expected.starts)
                alleles, table, likelihoods = on_gpu.extract_on_card(lane, found.on_card, found.on_host.sites)
                features = alleles, table if isinstance(table, np.ndarray) else table.get(), likelihoods
                assert all(map(np.array_equal, features, on_cpu.extract(expected)))
        sites += len(expected.sites)
    return sites


def _by_site(words, starts):
    return [sorted(some.tolist()) for some in np.split(words, starts[1:-1])]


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
    """Two files and settings that take every kernel through most of its branches."""
    bases = random_bases(400, 7)
    reads = random_reads(bases, 40, 7)
    bams = [cut_into_blocks(write_bam(folder / f"{n}.bam", {"chr1": bases}, reads[n::2]), 5) for n in range(2)]
    options = {"mask_ot": (3, 0, 8, 5), "max_coverage": 4, "callable_depth": 3}
    return assert_parsed_alike(bams, write_fasta(folder / "ref.fa", {"chr1": bases}), **options)
