import collections
import itertools

import numpy as np
import pytest
from builders import edited, random_bases
from epigenomes import PLANTED, Epigenomes, call_all, phased_of
from libraries import rows_of

from tapwood.phasing.asm import q_values
from tapwood.phasing.permutation import MOST_SCORES, TOP_SCORE, new_table, permutation_p


@pytest.mark.parametrize("seed", range(20))
def test_p_is_the_share_of_all_splits_that_differ_as_much(seed):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.integers(0, TOP_SCORE + 1, count := rng.integers(2, 14)))
    size = int(rng.integers(1, count // 2 + 1))
    total = int(rng.choice(scores, size, replace=False).sum())
    gaps = [abs(sum(some) * count - scores.sum() * size) for some in itertools.combinations(scores, size)]
    expected = np.mean(np.array(gaps) >= abs(total * count - scores.sum() * size))
    assert permutation_p(scores, size, total, new_table()) == pytest.approx(expected)


def test_p_of_the_most_scores_wholly_apart():
    half = MOST_SCORES // 2
    ways = np.prod(np.arange(half + 1, MOST_SCORES + 1) / np.arange(1, half + 1))
    scores = np.repeat([0, TOP_SCORE], half)
    assert permutation_p(scores, half, half * TOP_SCORE, new_table()) * ways == pytest.approx(2)


def test_q_of_a_worked_example():
    p = np.array([0.004, 0.0001, 0.003, 0.5])
    assert q_values(p, np.full(4, 1 / 30)) == pytest.approx([0.04, 0.003, 0.04, 1])
    assert q_values(p, np.array([0.1, 0.001, 0.01, 0.5])) == pytest.approx([0.04, 0.05, 0.1, 0.5])


def test_the_planted_region_is_found_and_nothing_else(two_epigenomes):
    sample, _, _, folder = two_epigenomes
    regions, phased = rows_of(folder / "asm.bed.gz"), phased_of(folder)
    assert all(int(row[1]) < PLANTED.stop and int(row[2]) > PLANTED.start for row in regions)
    assert sum(int(row[2]) - int(row[1]) for row in regions) > 0.7 * len(PLANTED)
    best = min(regions, key=lambda row: float(row[9]))
    is_true_order = sample.snvs[int(best[3]) - 1][1] == (phased[int(best[3]) - 1].alt_on,)
    assert sorted(map(float, best[5:7]), key=float, reverse=is_true_order) == list(map(float, best[5:7]))
    assert sorted(map(float, best[5:7])) == pytest.approx([0.1, 0.9], abs=0.08)


def test_the_haplotype_bed_and_a_region_add_up_the_tagged_fragments(two_epigenomes):
    sample, _, _, folder = two_epigenomes
    marks = [
        (int(row[1]) + int(offset), row[12], row[11], state, row[3])
        for row in rows_of(folder / "reads.bed.gz")
        if "." not in (row[9], row[11])
        for offset, state in zip(row[9].split(","), row[10], strict=True)
    ]
    counts, rows = collections.Counter(mark[:4] for mark in marks), rows_of(folder / "haplotypes.bed.gz")
    shared = {at for at, *_ in marks if all(own[at : at + 2] == "CG" for own in sample.haplotypes)}
    assert [int(row[1]) for row in rows] == sorted({at for at, *_ in marks})
    for _, start, _, phase_set, *found in rows:
        expected = [counts[int(start), phase_set, haplotype, state] for haplotype in "12" for state in "MU"]
        if int(start) in shared:
            assert list(map(int, found)) == expected
        else:
            assert ["0", "0"] in (found[:2], found[2:])
    assert len(shared) < len(rows) - 10

    _, start, end, phase_set, _, *betas, first, second, _, _ = rows_of(folder / "asm.bed.gz")[0]
    inside = [mark for mark in marks if int(start) <= mark[0] < int(end) and mark[0] in shared and mark[1] == phase_set]
    for haplotype, beta, fragments in zip("12", betas, (first, second), strict=True):
        own = [mark for mark in inside if mark[2] == haplotype]
        assert float(beta) == pytest.approx(np.mean([mark[3] == "M" for mark in own]), abs=0.005)
        assert int(fragments) == len({mark[4] for mark in own})


@pytest.mark.slow
def test_whole_molecules_without_a_difference_give_p_values_that_chance_explains(tmp_path):
    sample, runs = Epigenomes.at_random(length=30_000), []
    for _ in range(10):
        bam, fasta = sample.write(tmp_path, sample.reads(lambda haplotype, at: 0.5, depth=20, whole=True))
        runs.append(rows_of(call_all(tmp_path, [bam], fasta, "--asm-q", 1, files=["--asm"]) / "asm.bed.gz"))
    assert all(runs)
    assert sum(any(float(row[10]) <= 0.05 for row in rows) for rows in runs) <= 1


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_heterozygous_transitions_at_cpgs_make_no_region(tmp_path, beta):
    """One chromosome has lost most CpGs of a stretch, and reads as methylated at each."""
    bases = random_bases(6_000, 2, without_cpg=True)
    for at in range(2_000, 4_000, 40):
        bases = edited(bases, at, "ACGT")
    lost = [at for at in range(2_001, 4_000, 40) if at % 160 != 1]
    sample = Epigenomes(bases, {at + at // 40 % 2: ("TA"[at // 40 % 2], (1,)) for at in lost})
    bam, fasta = sample.write(tmp_path, sample.reads(lambda haplotype, at: beta, depth=60))
    call_all(tmp_path, [bam], fasta)
    assert len(phased_of(tmp_path)) == len(lost)
    assert rows_of(tmp_path / "asm.bed.gz") == []
    rows = {int(row[1]): np.array(row[4:], int).reshape(2, 2) for row in rows_of(tmp_path / "haplotypes.bed.gz")}
    assert all(rows[at].sum(axis=1).min() == 0 for at in lost)
    mod, unmod = sum(rows[at].sum(axis=0) for at in lost)
    assert mod / (mod + unmod) == pytest.approx(beta, abs=0.05)


def regions_of(folder, cpgs, beta, depth):
    """The rows for a sample with these CpGs alone, and heterozygotes that link all of it."""
    bases = random_bases(3_000, 2, without_cpg=True)
    for at in cpgs:
        bases = edited(bases, at - 1, "ACGT")
    places = [bases.index("AT", at) for at in range(400, 2_600, 100)]
    sample = Epigenomes(bases, {at: ("T", (1,)) for at in places if all(abs(at - cpg) > 3 for cpg in cpgs)})
    bam, fasta = sample.write(folder, sample.reads(beta, depth=depth))
    return rows_of(call_all(folder, [bam], fasta, files=["--asm"]) / "asm.bed.gz")


@pytest.mark.parametrize(("betas", "is_reported"), [((0.38, 0.48), False), ((0.3, 0.6), True)])
def test_a_slight_difference_is_no_region_however_sure(tmp_path, betas, is_reported):
    rows = regions_of(tmp_path, range(1_005, 2_000, 10), lambda haplotype, at: betas[haplotype - 1], depth=60)
    assert bool(rows) == is_reported
    for row in rows:
        assert sorted(map(float, row[5:7])) == pytest.approx(betas, abs=0.05)


def test_an_island_in_which_the_haplotypes_agree_stays_out_of_the_regions_beside_it(tmp_path):
    """A stretch over both shores has the most fragments that differ, but the island's many CpGs decide its βs."""
    shores, island = [1_030, 1_130, 1_870, 1_970], range(1_450, 1_550, 4)

    def beta(haplotype, at):
        return at < 1_500 if at in island else (0.95, 0.05)[haplotype - 1]

    rows = regions_of(tmp_path, [*shores, *island], beta, depth=40)
    assert [(int(row[1]), int(row[2])) for row in rows] == [(1_030, 1_132), (1_870, 1_972)]
    for row in rows:
        assert sorted(map(float, row[5:7])) == pytest.approx([0.05, 0.95], abs=0.1)
