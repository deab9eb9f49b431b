import gzip
from itertools import pairwise

import numpy as np
import pandas as pd
import pysam
import pytest
from builders import Read, edited, lines_of, molecules, random_bases, tapwood, write_bam, write_fasta

from tapwood.cohort import matrices
from tapwood.engine import sources
from tapwood.engine.sample_run import SampleRun
from tapwood.methylation.cpgs import merge_strands
from tapwood.output.bed import BED_HEADER
from tapwood.output.bed_reader import read_cytosines
from tapwood.output.files import Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.sinks.files import open_sinks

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
    with Outputs(1 << 20) as outputs:
        run, output = SampleRun(Compute("cpu", threads=2)), bed.with_name(f"{name}.gz")
        run.feed(open_sinks(run, outputs, {name: output}).values(), sources.BedSource(bed))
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
        "chr1 10 11 CpG 3 - 10 11 0,0,0 3 67",
        "chr1 31 32 CpG 2 - 31 32 0,0,0 2 50",
        "chr1 31 32 CpG 4 + 31 32 0,0,0 4 25",
        "HLA*1:2 0 1 CpG 1000 + 0 1 0,0,0 2000 75",
    ],
    "modkit": [
        "chr1 9 10 m 3 + 9 10 255,0,0 3 100.00 3 0 0 0 0 0 0",
        "chr1 10 11 m 3 - 10 11 255,0,0 3 66.67 2 1 0 0 0 0 0",
        "chr1 31 32 m 2 - 31 32 255,0,0 2 50.00 1 1 0 0 0 0 0",
        "chr1 31 32 m 4 + 31 32 255,0,0 4 25.00 1 3 0 0 0 0 0",
        "HLA*1:2 0 1 m 2000 + 0 1 255,0,0 2000 75.00 1500 500 0 0 0 0 0",
    ],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_worked_example_and_an_empty_file(tmp_path, name):
    assert converted(write_bed(tmp_path / "a.bed.gz", EXAMPLE), name) == EXPECTED[name]
    header = [line for line in EXPECTED[name][:1] if not line.startswith("chr1")]
    assert converted(write_bed(tmp_path / "b.bed.gz", []), name) == header


@pytest.mark.parametrize(
    ("counts", "whole", "decimal"),
    [((0, 4), "0", "0.00"), ((1, 7), "13", "12.50"), ((1, 32), "3", "3.03"), ((2**31 - 2, 1), "100", "100.00")],
)
def test_each_bedmethyl_has_its_own_columns_and_rounding(tmp_path, counts, whole, decimal):
    bed = write_bed(tmp_path / "a.bed.gz", [("chr1", 9, "REF", counts, (0, 0))])
    encode, modkit = (converted(bed, name)[0].split() for name in ("bedmethyl", "modkit"))
    assert (len(encode), encode[10]) == (11, whole)
    assert (len(modkit), modkit[10]) == (18, decimal)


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
    runs = list(read_cytosines(write_bed(tmp_path / "a.bed.gz", cpgs), "CG", read_bytes=0))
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


def test_no_name_in_the_matrices_is_a_formula(tmp_path):
    names, outputs = ["=1+1", "'=1+1", "+dox", "-dox", "@a", "a=b", "'a"], (tmp_path / "m.gz", tmp_path / "c.gz")
    matrices.write_matrices(dict.fromkeys(names, write_bed(tmp_path / "a.bed.gz", [])), ["chr1"], [], *outputs)
    for output in outputs:
        assert list(pd.read_csv(output, sep="\t"))[3:] == ["'=1+1", "''=1+1", "'+dox", "'-dox", "'@a", "a=b", "'a"]


@pytest.mark.parametrize("contigs", [["HLA*1:2", "chr1"], ["chr1"]])
def test_matrices_refuse_a_bed_of_another_reference(tmp_path, contigs):
    beds = {"a": write_bed(tmp_path / "a.bed.gz", EXAMPLE)}
    with pytest.raises(TapwoodError, match="not in the reference's order"):
        matrices.write_matrices(beds, contigs, [], tmp_path / "m.gz", tmp_path / "c.gz")


def test_callable_runs_are_joined_across_windows_and_clipped_to_the_targets(tmp_path, windows_of_a_tile):
    contigs = {"chr1": random_bases(40_000), "chr2": random_bases(40_000, 1)}
    spans = [
        ("chr1", 100, 1),
        ("chr1", 16_600, 2),
        ("chr1", 16_700, 3),
        ("chr1", 20_000, 1),
        ("chr1", 32_700, 2),
        ("chr2", 32_800, 2),
    ]
    reads = [
        Read(f"{start}.{copy}", 0, start, contigs[contig][start : start + 100], contig=contig)
        for contig, start, depth in spans
        for copy in range(depth)
    ]
    bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    output, regions = tmp_path / "callable.bed.gz", "chr1:1-32710 chr1:32721-40000 chr2"
    call = ["call", bam, "-r", fasta, "-l", regions, "--format", f"callable={output}", "--callable-depth"]
    assert tapwood(*call, 2) == 0
    with pysam.TabixFile(str(output)) as file:
        assert list(file.fetch())[1:] == ["chr1\t32700\t32710", "chr1\t32720\t32800", "chr2\t32800\t32900"]
        assert list(file.fetch("chr1", 16_750, 16_751)) == ["chr1\t16600\t16800"]

    assert tapwood(*call, 4) == 0
    assert gzip.decompress(output.read_bytes()) == b""


def test_the_command_writes_each_format_as_the_finished_bed_gives_it_with_an_index(demo, tmp_path, windows_of_a_tile):
    bases = (demo / "reference.fa").read_text().split(">")[1].partition("\n")[2].replace("\n", "")
    edge = bases.index("CG", 5000) + 1  # one region ends with a C, and the next starts with its G
    formats = [f"--format={name.upper()}={tmp_path}/direct.{name}.gz" for name in LAYOUTS]
    given = [demo / "patient.bam", "-r", demo / "reference.fa", "-l", f"demo1:1-{edge} demo1:{edge + 2}-60000 demo3"]
    assert tapwood("call", *given, "--bed", tmp_path / "a.bed.gz", *formats) == 0
    for name in LAYOUTS:
        lines = gzip.decompress((tmp_path / f"direct.{name}.gz").read_bytes()).decode().replace("\t", " ").splitlines()
        assert lines == converted(tmp_path / "a.bed.gz", name)
        with pysam.TabixFile(str(tmp_path / f"direct.{name}.gz")) as file:
            assert file.contigs == ["demo1", "demo3"]
            assert len(list(file.fetch("demo1", edge - 1, edge))) == 1
            assert len(list(file.fetch("demo1", edge, edge + 1))) == 1
            assert len(list(file.fetch("demo1", edge + 1, edge + 2))) == (bases[edge + 1 : edge + 3] == "CG")


def test_a_format_alone_goes_to_its_file_and_no_vcf_to_standard_output(demo, tmp_path, capfd):
    given = [demo / "patient.bam", "-r", demo / "reference.fa", "-l", "demo3:1-9000"]
    assert tapwood("call", *given, "--format", f"bismark={tmp_path}/a=b.cov") == 0
    assert capfd.readouterr().out == ""
    assert [len(lines_of(path)) > 50 for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--format", "bismark"], "write NAME=FILE"),
        (["--format", "bigbed=a"], "no such format; choose from merged,"),
        (["--format", "merged=a", "--format", "Merged=b"], "used twice"),
        (["--format", "merged=a", "--bed", "a"], "is also another output"),
        (["--format", "merged=a,bismark=b"], "give each a --format of its own"),
        (["--callable-depth", "5"], "add --format callable=FILE"),
        (["--format", "merged=a.bcf"], "writes no VCF"),
        (["--format", "callable=a", "--callable-depth", "0"], "--callable-depth over 0"),
    ],
)
def test_a_wrong_format_is_refused(demo, tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    assert tapwood("call", demo / "patient.bam", "-r", demo / "reference.fa", *options) == 1
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
