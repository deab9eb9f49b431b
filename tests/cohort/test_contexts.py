"""CHG and CHH in the matrices and the bigWigs, held to what pandas makes of the cytosine reports."""

import numpy as np
import pandas as pd
import pyBigWig
import pysam
import pytest
from builders import random_bases, write_fasta

from tapwood.cohort import matrices
from tapwood.pipeline.jobs import cohort, samples
from tapwood.qc.settings import SpikeIns

LENGTH = 30_000
CONTIGS = ["chr2", "lambda", "chr1"]


def random_report(seed, count):
    """Some positions have a cytosine on both strands, as at a C/G heterozygote."""
    rng, parts = np.random.default_rng(seed), []
    for contig in CONTIGS:
        position, strand = np.divmod(np.sort(rng.choice(np.arange(6, 2 * LENGTH), count, replace=False)), 2)
        columns = {"chr": contig, "pos": position, "strand": np.array(["+", "-"])[strand]}
        columns |= {"mod": rng.integers(0, 9, count), "unmod": rng.integers(1, 30, count)}
        parts.append(pd.DataFrame(columns | {"context": rng.choice(["CG", "CHG", "CHH"], count), "bases": "CNN"}))
    return pd.concat(parts)


def write_report(path, table):
    with pysam.BGZFile(str(path), "wb") as file:
        file.write(table.to_csv(sep="\t", header=False, index=False).encode())
    return path


@pytest.fixture(scope="module")
def fasta(tmp_path_factory):
    return write_fasta(tmp_path_factory.mktemp("contexts") / "ref.fa", dict.fromkeys(CONTIGS, random_bases(LENGTH)))


@pytest.mark.parametrize("context", ["CHG", "CHH"])
def test_the_matrices_equal_an_outer_join_of_the_reports(fasta, tmp_path, monkeypatch, context):
    monkeypatch.setattr(matrices, "_LONGEST_SPAN", 100_000)
    reports = {"a": random_report(0, 20_000), "b": random_report(1, 5000), "empty": random_report(2, 0)}
    paths = [write_report(tmp_path / f"{name}.gz", table) for name, table in reports.items()]
    outputs = tmp_path / "m.tsv.gz", tmp_path / "c.tsv.gz"
    cohort.matrices(paths, context, list(reports), fasta, SpikeIns(None, "lambda"), 2, *outputs)

    cells = pd.concat(reports, names=["sample"]).reset_index().query("context == @context and chr != 'lambda'")
    cells["coverage"] = cells["mod"] + cells["unmod"]
    for output, column in zip(outputs, ("mod", "coverage"), strict=True):
        expected = cells.pivot(index=["chr", "pos", "strand"], columns="sample", values=column)
        expected = expected.reindex(columns=list(reports)).fillna(0).sort_index(ascending=[False, True, True])
        found = pd.read_csv(output, sep="\t", index_col=["chr", "pos", "strand"])
        assert found.index.tolist() == expected.index.tolist()
        assert np.array_equal(found, expected)


def test_regions_and_the_bigwig_hold_only_their_context(fasta, tmp_path):
    table = random_report(3, 5000)
    report, own = write_report(tmp_path / "a.gz", table), table.query("context == 'CHH' and chr == 'chr1'")
    (tmp_path / "r.bed").write_text("chr1\t100\t9000\n")
    cohort.region_sums(report, "CHH", tmp_path / "r.bed", fasta, tmp_path / "a.npy")
    mod, unmod = own.query("100 < pos <= 9000")[["mod", "unmod"]].sum()
    assert np.load(tmp_path / "a.npy").tolist() == [[mod, mod + unmod]]

    samples.reformat(report, "CHH", fasta, "bigwig", 1, tmp_path / "a.bw")
    own = own.drop_duplicates("pos", keep="last")
    with pyBigWig.open(str(tmp_path / "a.bw")) as track:
        _, ends, values = np.transpose(track.intervals("chr1"))
    assert ends.tolist() == own["pos"].tolist()
    assert values == pytest.approx(100 * own["mod"] / (own["mod"] + own["unmod"]), abs=1e-4)
