import collections

import numpy as np
import pandas as pd
import pysam
import pytest
from builders import tapwood


def molecules(make_reference, make_truth, folder, *options):
    """Read 1 of each top strand: its start, its true haplotype, and whether each of its CpGs is converted."""
    reference, truth, bam = make_reference(20_000, {4: "C"}), make_truth((5, "C", "A", "0/1")), folder / "a.bam"
    assert tapwood("simulate", "-r", reference.path, "--truth", truth, "-o", bam, "--cpg-spread", 0, *options) == 0
    bases, found = reference.path.read_text().split()[1], []
    with pysam.AlignmentFile(bam) as reads:
        for read in reads:
            if read.flag == 99 and read.cigarstring == "150M":
                start = read.reference_start
                shown = [base for at, base in enumerate(read.query_sequence, start) if bases[at : at + 2] == "CG"]
                found.append((start, read.get_tag("th"), np.array(shown) == "T"))
    return found


@pytest.mark.parametrize(("correlation", "alike"), [(0, 0.5), (0.6, 0.68), (1, 0.96)])
def test_a_molecules_cpgs_follow_each_other_and_keep_their_mean(
    make_reference, make_truth, tmp_path, correlation, alike
):
    """Two CpGs both follow their molecule with the chance correlation², and are else alike half of the time."""
    options = "--correlation", correlation, "--asm-share", 1, "--asm-betas", 0.5, 0.5
    states = [states for _, _, states in molecules(make_reference, make_truth, tmp_path, *options)]
    assert np.concatenate([some[1:] == some[:-1] for some in states]).mean() == pytest.approx(alike, abs=0.03)
    assert np.concatenate(states).mean() == pytest.approx(0.49, abs=0.04)


def test_the_haplotypes_differ_where_the_file_says(make_reference, make_truth, tmp_path):
    options = "--asm-share", 0.3, "--asm-length", 2_000, "--asm-betas", 0.9, 0.1
    shown = collections.defaultdict(list)
    for start, haplotype, states in molecules(make_reference, make_truth, tmp_path, *options):
        if start % 2_000 < 1_850:
            shown[start - start % 2_000, haplotype] += states.tolist()
    planted = pd.read_csv(tmp_path / "a.asm.bed.gz", sep="\t", index_col="start")
    assert 0 < len(planted) < 10
    for start in range(0, 20_000, 2_000):
        first, second = np.mean(shown[start, 1]), np.mean(shown[start, 2])
        expected = planted.beta_1[start] - planted.beta_2[start] if start in planted.index else 0
        assert first - second == pytest.approx(expected, abs=0.15)
