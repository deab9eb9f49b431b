import gzip
from itertools import pairwise

import numpy as np
import pandas as pd
import pysam
import pytest
from builders import Read, edited, evidence_of, molecules, random_bases, tapwood, write_bam, write_fasta

from tapwood.cohort import matrices
from tapwood.output.bed import BED_HEADER
from tapwood.output.bed_reader import merge_strands, read_cpg_bed
from tapwood.output.callable import write_callable
from tapwood.output.formats import write_format
from tapwood.output.settings import FORMATS
from tapwood.runtime.errors import TapwoodError

PLAIN = random_bases(200, without_cpg=True)


def write_bed(path, cpgs):
    """Each CpG is a contig, its C's position, REF or NEW, and the corrected counts of its C and its G."""
    with pysam.BGZFile(str(path), "wb") as file:
        lines = [BED_HEADER]
        for contig, at, kind, *counts in cpgs:
            for side, (mod, unmod) in enumerate(counts):
                place, genotype = f"{contig}\t{at + side}\t{at + side + 1}", ("C/C", "G/G")[side]
                lines.append(
                    f"{place}\t.\tNA\t{'+-'[side]}\t7\t7\t7\t7\t28\t{genotype}\t9\t9\t{kind}\t{mod}\t{unmod}\n"
                )
        file.write("".join(lines).encode())
    return path


def random_cpgs(seed, count):
    rng = np.random.default_rng(seed)
    return [
        (contig, at, "NEW" if at % 7 == 0 else "REF", *rng.integers(0, 3, (2, 2)).tolist())
        for contig in ("chr2", "lambda", "chr10", "chr1")[seed % 2 :]
        for at in np.sort(rng.choice(3 * count, count, replace=False)).tolist()
    ]


def converted(bed, name):
    write_format(bed, name, output := bed.with_name(name), threads=2)
    return gzip.decompress(output.read_bytes()).decode().replace("\t", " ").splitlines()


EXAMPLE = [
    ("chr1", 9, "REF", (3, 0), (2, 1)),
    ("chr1", 20, "REF", (0, 0), (0, 0)),  # destroyed
    ("chr1", 30, "NEW", (0, 0), (1, 1)),  # CCG with C>G in the middle: 31 is in both CpGs
    ("chr1", 31, "REF", (1, 3), (0, 0)),
    ("HLA*1:2", 0, "REF", (1500, 500), (0, 0)),
]
EXPECTED = {
    "merged": [
        "#chr start end beta_est mod_corrected unmod_corrected cpg",
        "chr1 9 11 0.8333 5 1 REF",
        "chr1 20 22 NA 0 0 REF",
        "chr1 30 32 0.5 1 1 NEW",
        "chr1 31 33 0.25 1 3 REF",
        "HLA*1:2 0 2 0.75 1500 500 REF",
    ],
    "methylkit": [
        "chrBase chr base strand coverage freqC freqT",
        "chr1.10 chr1 10 F 3 100 0",
        "chr1.11 chr1 11 R 3 66.6667 33.3333",
        "chr1.32 chr1 32 R 2 50 50",
        "chr1.32 chr1 32 F 4 25 75",
        "HLA*1:2.1 HLA*1:2 1 F 2000 75 25",
    ],
    "bismark": ["chr1 10 10 100 3 0", "chr1 11 11 66.6667 2 1", "chr1 32 32 25 1 3", "HLA*1:2 1 1 75 1500 500"],
    "bedgraph": ["track type=bedGraph", "chr1 9 10 100", "chr1 10 11 66.6667", "chr1 31 32 25", "HLA*1:2 0 1 75"],
    "bedmethyl": [
        "chr1 9 10 CpG 3 + 9 10 0,0,0 3 100",
        "chr1 10 11 CpG 3 - 10 11 0,0,0 3 66.6667",
        "chr1 31 32 CpG 2 - 31 32 0,0,0 2 50",
        "chr1 31 32 CpG 4 + 31 32 0,0,0 4 25",
        "HLA*1:2 0 1 CpG 1000 + 0 1 0,0,0 2000 75",
    ],
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_worked_example_and_an_empty_file(tmp_path, name):
    assert converted(write_bed(tmp_path / "a.bed.gz", EXAMPLE), name) == EXPECTED[name]
    header = [line for line in EXPECTED[name][:1] if not line.startswith("chr1")]
    assert converted(write_bed(tmp_path / "b.bed.gz", []), name) == header


def test_methylkit_gets_corrected_counts_and_no_row_for_a_destroyed_cpg(tmp_path):
    bases = edited(PLAIN, 99, "ACGA")
    mutant, contigs = edited(bases, 100, "T"), {"het": bases, "hom": bases}
    reads = molecules(bases, 12, 0.25, contig="het") + molecules(mutant, 12, contig="het")
    bam = write_bam(tmp_path / "a.bam", contigs, reads + molecules(mutant, 20, contig="hom"))
    assert tapwood("call", bam, "-r", write_fasta(tmp_path / "a.fa", contigs), "--bed", tmp_path / "a.bed.gz") == 0
    assert converted(tmp_path / "a.bed.gz", "methylkit")[1:] == [
        "het.101 het 101 F 12 25 75",
        "het.102 het 102 R 12 25 75",
    ]


def test_no_run_of_rows_parts_a_cpg(tmp_path):
    cpgs = random_cpgs(0, 8000)
    runs = list(read_cpg_bed(write_bed(tmp_path / "a.bed.gz", cpgs), read_bytes=0))
    assert len(runs) > 10
    found = [(contig, *row) for contig, rows in runs for row in merge_strands(rows)[["position", "mod"]].tolist()]
    assert found == [(contig, at, top[0] + bottom[0]) for contig, at, _, top, bottom in cpgs]
    assert all(a[0] != b[0] or a[1]["position"][-1] < b[1]["position"][0] for a, b in pairwise(runs))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-28],
        lambda data: data[:60] + data[-28:],
        lambda data: data[:50] + b"?" + data[51:],
        gzip.decompress,
    ],
    ids=["no end", "cut", "changed", "plain"],
)
def test_a_damaged_bed_gives_an_error_and_no_output(tmp_path, spoil):
    bed = write_bed(tmp_path / "a.bed.gz", EXAMPLE)
    bed.write_bytes(spoil(bed.read_bytes()))
    with pytest.raises(TapwoodError, match=r"a\.bed\.gz: truncated, damaged"):
        converted(bed, "bismark")
    assert list(tmp_path.iterdir()) == [bed]


@pytest.mark.parametrize("counts", [(-1, 0), ("x", 0), (2**31, 0), ("1\t1", 0)])
def test_a_foreign_line_is_an_error(tmp_path, counts):
    with pytest.raises(TapwoodError, match="not written by Tapwood"):
        converted(write_bed(tmp_path / "a.bed.gz", [*EXAMPLE, ("chr3", 1, "REF", counts, (0, 0))]), "merged")


@pytest.mark.parametrize("threads", [1, 3])
def test_matrices_equal_an_outer_join(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(matrices, "_LONGEST_SPAN", 2500)
    cohort = {"001": random_cpgs(0, 8000), 'a "b"': random_cpgs(1, 3000), "empty": [], "NA": random_cpgs(2, 40)}
    beds = {name: write_bed(tmp_path / f"{number}.bed.gz", cpgs) for number, (name, cpgs) in enumerate(cohort.items())}
    contigs, outputs = ["chr2", "lambda", "chr10", "chr1"], (tmp_path / "m.tsv.gz", tmp_path / "c.tsv.gz")
    matrices.write_matrices(beds, contigs, ["lambda"], *outputs, threads)

    cells = pd.DataFrame(
        (name, contigs.index(contig), contig, at + 1, kind, top[0] + bottom[0], sum(top + bottom))
        for name, cpgs in cohort.items()
        for contig, at, kind, top, bottom in cpgs
        if contig != "lambda" and sum(top + bottom)
    )
    for output, column in zip(outputs, (5, 6), strict=True):
        expected = cells.pivot(index=[1, 2, 3, 4], columns=0, values=column).reindex(columns=list(cohort)).fillna(0)
        found = pd.read_csv(output, sep="\t", index_col=["chr", "pos", "cpg"])
        assert list(found.columns) == list(cohort)
        assert found.index.tolist() == expected.index.droplevel(0).tolist()
        assert np.array_equal(found, expected)


@pytest.mark.parametrize("contigs", [["HLA*1:2", "chr1"], ["chr1"]])
def test_matrices_refuse_a_bed_of_another_reference(tmp_path, contigs):
    beds = {"a": write_bed(tmp_path / "a.bed.gz", EXAMPLE)}
    with pytest.raises(TapwoodError, match="not in the reference's order"):
        matrices.write_matrices(beds, contigs, [], tmp_path / "m.gz", tmp_path / "c.gz")


@pytest.mark.parametrize("kind", ["tbi", "csi"])
def test_callable_runs_are_joined_across_windows_and_clipped_to_the_targets(tmp_path, kind):
    contigs = {"chr1": random_bases(40_000), "chr2": random_bases(40_000, 1)}
    spans = [("chr1", 16_300, 2), ("chr1", 16_400, 3), ("chr1", 20_000, 1), ("chr1", 32_700, 2), ("chr2", 32_800, 2)]
    reads = [
        Read(f"{start}.{copy}", 0, start, contigs[contig][start : start + 100], contig=contig)
        for contig, start, depth in spans
        for copy in range(depth)
    ]
    bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    parsed = evidence_of([bam], fasta, window_bytes=1, callable_depth=2)
    assert 16_384 in [window.start for window, _ in parsed]
    targets, output = np.array([[0, 32_710], [32_720, 40_000]]), tmp_path / "callable.bed.gz"
    index = tmp_path / f"callable.bed.gz.{kind}"
    write_callable([(window._replace(targets=targets), found.callable) for window, found in parsed], output, index)
    with pysam.TabixFile(str(output), index=str(index)) as file:
        assert list(file.fetch())[1:] == ["chr1\t32700\t32710", "chr1\t32720\t32800", "chr2\t32800\t32900"]
        assert list(file.fetch("chr1", 16_450, 16_451)) == ["chr1\t16300\t16500"]

    write_callable([], output, index)
    assert gzip.decompress(output.read_bytes()) == b""
