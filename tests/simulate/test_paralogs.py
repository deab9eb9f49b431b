from dataclasses import replace

import numpy as np
import pysam
import pytest

from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

LENGTH = 250_000
HARD = SimulationSettings(depth=20, seed=2, converted=False, paralogs="hard", paralog_share=0.2)


def simulate(reference, truth, path, settings):
    simulate_sample(reference, truth, path, settings=settings)
    with pysam.AlignmentFile(path) as file:
        return {(read.query_name, read.is_read1): read for read in file}


@pytest.mark.slow
def test_hard_paralogs_add_diverged_reads_and_change_nothing_else(make_reference, make_truth, tmp_path):
    reference, truth = make_reference(LENGTH), make_truth()
    plain = simulate(reference, truth, tmp_path / "plain.bam", replace(HARD, paralog_share=0))
    reads = simulate(reference, truth, tmp_path / "hard.bam", HARD)
    assert all(reads.pop(name).to_string() == read.to_string() for name, read in plain.items())
    assert (tmp_path / "plain.beta.bed.gz").read_bytes() == (tmp_path / "hard.beta.bed.gz").read_bytes()

    letters = np.frombuffer(pysam.FastaFile(str(reference.path)).fetch("c").encode(), "S1")
    depth, seen, differing, gaps = np.zeros((4, LENGTH))
    for read in reads.values():
        if not read.is_unmapped:
            offsets, positions = np.array(read.get_aligned_pairs(matches_only=True)).T
            good = np.array(read.query_qualities)[offsets] >= 30
            depth[read.reference_start : read.reference_end] += 1
            seen[positions] += good
            differing[positions] += good & (
                np.frombuffer(read.query_sequence.encode(), "S1")[offsets] != letters[positions]
            )
            gaps[read.reference_start] += len(read.get_blocks()) - 1
    covered = np.flatnonzero(depth)
    loci = [slice(each[0], each[-1] + 1) for each in np.split(covered, np.flatnonzero(np.diff(covered) > 1_000) + 1)]
    sizes = [locus.stop - locus.start for locus in loci]
    haplotypes = [depth[locus].mean() / (HARD.depth / 2) for locus in loci]
    divergences = [differing[locus].sum() / seen[locus].sum() for locus in loci]
    assert sum(sizes) / LENGTH == pytest.approx(HARD.paralog_share, rel=0.35)
    assert min(sizes) < 800
    assert 3_000 < max(sizes) < 5_200
    assert min(haplotypes) < 0.15
    assert 1.2 < max(haplotypes) < 2.5
    assert min(divergences) < 0.01
    assert 0.035 < max(divergences) < 0.07
    assert 0.05 < gaps.sum() / differing.sum() < 0.2
    assert np.mean([read.is_unmapped for read in reads.values()]) > 0.03  # the mates that lie in a copy's flanks
