import numpy as np
import pysam
import pytest
from builders import tapwood
from click.testing import CliRunner

from tapwood.cli.simulate import simulate
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings


def run(demo, *arguments):
    result = CliRunner().invoke(simulate, ["-r", str(demo / "reference.fa"), *map(str, arguments)])
    if result.exception:
        raise result.exception


def test_both_forms_write_indexed_reads(demo, tmp_path):
    truth, plain = demo / "patient.truth.vcf.gz", tmp_path / "plain.bam"
    run(demo, "--truth", truth, "-l", "demo2:1000-3000", "--unconverted", "--read-length", 100, "-o", plain)
    run(demo, "--from-bam", plain, "--seed", 2, "-@", 2, "-o", tmp_path / "converted.bam")
    assert (tmp_path / "plain.beta.bed.gz").exists()
    with pysam.AlignmentFile(tmp_path / "converted.bam") as file:
        assert {(read.reference_name, read.query_length) for read in file.fetch()} == {("demo2", 100)}


@pytest.mark.parametrize("form", ["--truth {demo}/patient.truth.vcf.gz --depth 20", "--from-bam {demo}/patient.bam"])
def test_bisulfite_leaves_few_cytosines_but_in_molecules_that_escape(demo, tmp_path, form):
    options = f"{form} -l demo2:1-15000 --chemistry bisulfite --escaped 0.2".split()
    run(demo, *(word.format(demo=demo) for word in options), "-o", tmp_path / "a.bam")
    whole = {}
    with pysam.AlignmentFile(tmp_path / "a.bam") as file:
        for read in file:
            bases = read.get_forward_sequence()
            left = bases.count("CT" if read.is_read1 else "AG")
            whole.setdefault(read.query_name, []).append(left >= 3)
    pairs = np.array([mates for mates in whole.values() if len(mates) == 2])
    assert pairs.mean() == pytest.approx(0.2, abs=0.04)
    assert np.mean(pairs[:, 0] == pairs[:, 1]) > 0.95


def test_the_library_options_give_the_reads_of_their_settings(demo, tmp_path):
    truth, reference = demo / "patient.truth.vcf.gz", Reference(demo / "reference.fa")
    options = "--depth 3 --slippage pcr --paralogs hard --paralog-share 0.2"
    run(demo, "--truth", truth, *options.split(), "-o", tmp_path / "a.fq")
    settings = SimulationSettings(depth=3, slippage="pcr", paralogs="hard", paralog_share=0.2)
    simulate_sample(reference, truth, tmp_path / "b.fq", settings=settings)
    assert (tmp_path / "a.fq").read_bytes() == (tmp_path / "b.fq").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.bam", "either --truth"),
        ("--from-bam {demo}/control.bam --depth 5 -o a.bam", "--depth"),
        ("--from-bam {demo}/control.bam --slippage pcr -o a.bam", "--slippage"),
        ("--truth {demo}/control.truth.vcf.gz --paralog-share 0.5 -o a.bam", "paralog share 0.5"),
        ("--from-bam {demo}/control.bam --protocol pbat -o a.bam", "--protocol"),
        ("--truth {demo}/control.truth.vcf.gz --protocol rrbs --cfdna -o a.bam", "--cfdna"),
        ("--from-bam {demo}/control.bam -o a.fq", r"end the name in \.bam"),
        ("--from-bam {demo}/control.bam -o {demo}/control.bam", "is also an input"),
        ("--truth {demo}/control.truth.vcf.gz -o a.sam", "not a format"),
        ("--truth {demo}/control.truth.vcf.gz --depth 0 -o a.bam", "depth 0"),
        ("--truth {demo}/control.truth.vcf.gz --conversion-rate 0.001 -o a.bam", "conversion rate 0.001"),
        ("--truth {demo}/control.confident.bed -o a.bam", "not a VCF"),
        ("--truth nothing.vcf -o a.bam", "no such file"),
    ],
)
def test_mistakes_get_one_line_and_no_output(demo, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TapwoodError, match=message):
        run(demo, *(word.format(demo=demo) for word in arguments.split()))
    assert not list(tmp_path.iterdir())


def test_converting_reads_that_are_converted_already_gets_a_warning(demo, tmp_path, capsys):
    common = ["simulate", "-r", demo / "reference.fa", "-l", "demo2:1-20000"]
    assert tapwood(*common, "--truth", demo / "patient.truth.vcf.gz", "--unconverted", "-o", tmp_path / "0.bam") == 0
    for times in (0, 1):
        assert tapwood(*common, "--from-bam", tmp_path / f"{times}.bam", "-o", tmp_path / f"{times + 1}.bam") == 0
        assert ("converted already" in capsys.readouterr().err) == bool(times)
