"""β as phenotypes, held to pandas' arithmetic on the CpG BEDs."""

import numpy as np
import pandas as pd
import pysam
import pytest
from builders import tapwood

from tapwood.pipeline.jobs import cohort
from tapwood.qc.settings import SpikeIns

NAMES = ["child", "father", "mother", "stranger", "-part"]


@pytest.fixture(scope="module")
def beds(trio, tmp_path_factory):
    folder, (_, reads, fasta) = tmp_path_factory.mktemp("beds"), trio
    for name in NAMES:
        source, region = ("child", "chr1:1-5000") if name == "-part" else (name, "chr1:1-12000")
        assert tapwood("call", reads / f"{source}.bam", "-r", fasta, "-l", region, f"--bed={folder / name}.bed.gz") == 0
    return [folder / f"{name}.bed.gz" for name in NAMES]


def betas_of(beds, key):
    sums = [
        pd.read_csv(bed, sep="\t").pipe(lambda rows: rows.groupby(key(rows)).sum(numeric_only=True)) for bed in beds
    ]
    totals = [rows.mod_corrected + rows.unmod_corrected for rows in sums]
    betas = {
        name: (rows.mod_corrected / total)[total >= 5] for name, rows, total in zip(NAMES, sums, totals, strict=True)
    }
    return pd.DataFrame(betas).dropna(thresh=4)


def test_cpgs_in_both_layouts(trio, beds, tmp_path):
    paths = tmp_path / "t.bed.gz", tmp_path / "q.bed.gz"
    cohort.qtl(beds, NAMES, trio[2], SpikeIns(), 2, *paths)
    wanted = betas_of(beds, lambda rows: rows.start - (rows.strand == "-"))
    tensorqtl, qtltools = (pd.read_csv(path, sep="\t") for path in paths)
    assert list(tensorqtl) == ["#chr", "start", "end", "phenotype_id", *NAMES]
    assert list(qtltools) == ["#Chr", "start", "end", "pid", "gid", "strand", *NAMES]
    assert tensorqtl.phenotype_id.tolist() == qtltools.pid.tolist() == [f"chr1_{at + 1}" for at in wanted.index]
    assert 100 < wanted["-part"].isna().sum() < len(wanted) - 100
    np.testing.assert_allclose(qtltools[NAMES], wanted, atol=1e-4)
    np.testing.assert_allclose(tensorqtl[NAMES], wanted.T.fillna(wanted.mean(axis=1)).T, atol=1e-4)
    with pysam.TabixFile(str(paths[1])) as file:
        assert len(list(file.fetch("chr1", wanted.index[3], wanted.index[5]))) == 2


def test_regions_are_sorted_and_have_distinct_names(trio, beds, tmp_path):
    (bed := tmp_path / "r.bed").write_text(
        "chr1\t8000\t9000\ta b\nchr1\t1000\t2000\ta b\nchr1\t30000\t31000\tx\nchr1\t3000\t4000\n"
    )
    sums, paths = [tmp_path / f"{n}.npy" for n in range(5)], (tmp_path / "t.bed.gz", tmp_path / "q.bed.gz")
    for counts, output in zip(beds, sums, strict=True):
        cohort.region_sums(counts, "CG", bed, trio[2], output)
    cohort.region_qtl(sums, NAMES, bed, trio[2], *paths)
    found = pd.read_csv(paths[1], sep="\t")
    assert found.pid.tolist() == ["a_b#2", "chr1_3001_4000", "a_b#1"]
    np.testing.assert_allclose(found[NAMES], betas_of(beds, lambda rows: rows.start // 1000).loc[[1, 3, 8]], atol=1e-4)
