"""Segments and purity, from depths and allele counts that are drawn with a known truth."""

import numpy as np
import pytest
from builders import write_fasta

from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.qc.imbalance import Mixture, minor_fractions
from tapwood.qc.snv_counts import SNV_COUNTS
from tapwood.tumour.bins import BIN, Bins, depth_ratios, noise_of, tiles_of
from tapwood.tumour.purity import call_segments, fit_purity
from tapwood.tumour.segments import Balance, find_segments

STATES = [(1, 1), (1, 0), (1, 1), (2, 1), (1, 1), (2, 0), (1, 1), (3, 1), (1, 1)]
"""The two haplotypes' copies in each stretch of 100 bins."""


def called(states, purity, seed=0):
    rng, copies = np.random.default_rng(seed), purity * np.repeat(states, 100, axis=0) + 1 - purity
    ratios, starts = copies.sum(axis=1) / 2 * rng.lognormal(0, 0.05, len(copies)), BIN * np.arange(len(copies))
    bins = {"chr1": Bins(np.column_stack([starts, starts + BIN]), ratios / np.median(ratios), 2)}
    snvs = np.zeros(6 * len(copies), SNV_COUNTS)
    snvs["position"] = np.arange(len(snvs)) * BIN // 6
    counts = rng.permuted(rng.poisson(25 * np.repeat(copies, 6, axis=0)), axis=1)
    snvs["refs"], snvs["alts"] = counts.T
    balance = Balance(snvs, *minor_fractions([snvs], Mixture(are_heterozygous=True)))
    segments = find_segments(bins, {"chr1": balance}, are_heterozygous=True)
    fit = fit_purity(segments, noise_of(bins))
    return call_segments(segments, fit, noise_of(bins)), fit and fit.purity


@pytest.mark.parametrize("purity", [0.3, 0.4, 0.7, 0.95])
def test_each_stretch_gets_its_copies_and_the_tumour_its_purity(purity):
    calls, found = called(STATES, purity)
    assert found == pytest.approx(purity, abs=0.05)
    assert [(call.copies, call.minor_copies) for call in calls] == [(sum(each), each[1]) for each in STATES]
    assert [call.change for call in calls][1::2] == ["loss", "gain", "loh", "gain"]
    assert [call.segment.start / BIN for call in calls] == pytest.approx(range(0, 900, 100), abs=12)


def test_an_unchanged_genome_has_one_segment_and_no_purity():
    calls, purity = called([(1, 1)] * 9, 0.5)
    assert ([call.change for call in calls], purity) == (["neutral"], None)


def test_depth_that_follows_gc_is_corrected_and_a_gain_is_kept(tmp_path):
    rng = np.random.default_rng(0)
    gc = np.clip(0.42 + 0.08 * np.sin(np.arange(200) / 9) + rng.normal(0, 0.03, 200), 0.3, 0.6)
    codes = 2 * (rng.random((200, BIN)) < gc[:, None]) + rng.integers(2, size=(200, BIN))
    reference = Reference(
        write_fasta(tmp_path / "a.fa", {"chr1": np.frombuffer(b"ATCG", "u1")[codes].tobytes().decode()})
    )
    gain = np.where(np.arange(200) < 60, 1.5, 1)
    sums = [
        np.column_stack([depth * BIN, *np.full((2, 200), BIN)]).astype(int)
        for depth in (60 * gain * np.exp(-4 * (gc - 0.42)), 30 * np.exp(2 * (gc - 0.42)))
    ]
    tiles = tiles_of(Regions.whole(reference.lengths))
    for some in sums, sums[:1]:
        ratios = depth_ratios(reference, tiles, some, ["chr1"], [], 1)["chr1"].ratios
        assert ratios == pytest.approx(gain, rel=0.1)
