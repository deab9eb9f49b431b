"""Methylation outside CpGs, and the rates that controls give."""

import json

import pytest
from builders import tapwood, write_bam, write_fasta
from libraries import CPG, NEURON, PLANT, Library, call, header_of, rate_of

HEAVY_PLANT = {"CG.": 0.95, "C.G": 0.85, "C..": 0.35}
ALL_OUTSIDE = "CAA CAC CAG CAT CCA CCC CCG CCT CTA CTC CTG CTT"


@pytest.mark.parametrize(
    ("betas", "contexts"),
    [
        (CPG, ""),
        (NEURON, "CAA CAC CAG CAT"),
        (PLANT, ALL_OUTSIDE),
        (HEAVY_PLANT, ALL_OUTSIDE),
        ({"C.G": 0.6}, "CAG CCG CTG"),
    ],
)
@pytest.mark.slow
def test_each_context_gets_its_own_rate_and_no_false_variants(tmp_path, betas, contexts):
    sample = Library(betas, seed=1)
    assert call(tmp_path, sample.write(tmp_path)[0]) == 0
    false, missed = sample.errors(tmp_path / "a.vcf")
    assert false <= 1
    assert missed <= 1
    header = header_of(tmp_path / "a.vcf")
    assert header["tapwoodMethylatedContexts"].split() == ["CG", *contexts.split()]
    rates = dict(part.split() for part in header["tapwoodContextRates"].split("; "))
    assert len(rates) == 16
    assert all(float(rate) == pytest.approx(rate_of(betas, name), abs=0.025) for name, rate in rates.items())


@pytest.mark.parametrize("betas", [CPG, NEURON])
def test_single_sites_far_above_their_contexts_mean_are_no_variants(tmp_path, betas):
    sample = Library(betas, high_share=0.01, seed=2)
    assert call(tmp_path, sample.write(tmp_path)[0]) == 0
    assert max(sample.errors(tmp_path / "a.vcf")) <= 1


def test_qc_and_explain_tell_of_the_contexts(tmp_path, capsys):
    sample = Library(NEURON, wrong_strand=0.05)
    bam, fasta = sample.write(tmp_path)
    assert tapwood("qc", bam, "-r", fasta, "--json", tmp_path / "qc.json") == 0
    found = json.loads((tmp_path / "qc.json").read_text())
    assert found["context_rates"]["CAC"] == pytest.approx(rate_of(NEURON, "CAC"), abs=0.025)
    assert found["wrong_strand_share"] == pytest.approx(0.05, abs=0.01)
    assert f"CAC {found['context_rates']['CAC']:.1%}" in capsys.readouterr().out
    for context, is_methylated in (("CAC", True), ("CTT", False)):
        assert tapwood("explain", bam, "-r", fasta, "-l", f"chr1:{sample.bases.index(context, 1010) + 1}") == 0
        assert ("a methylated C reads as T" in capsys.readouterr().out) == is_methylated


@pytest.fixture(scope="module")
def spiked(tmp_path_factory):
    folder, reads = tmp_path_factory.mktemp("spiked"), []
    betas = {"chr1": CPG, "full": {"CG.": 0.9}, "bare": {"CG.": 0.02}}
    samples = {name: Library(some, length=3000, seed=seed) for seed, (name, some) in enumerate(betas.items())}
    for name, sample in samples.items():
        for read in sample.reads(60):
            read.contig, read.name = name, name + read.name
            reads.append(read)
    contigs = {name: sample.bases for name, sample in samples.items()} | {"absent": "ACGT" * 50}
    write_fasta(folder / "ref.fa", contigs)
    return write_bam(folder / "reads.bam", contigs, reads)


@pytest.mark.parametrize(
    ("options", "rates", "warning"),
    [
        ("", (0.98, 0.003), ""),
        ("--methylated-control full --unmethylated-control bare", (0.882, 0.0225), ""),
        ("--methylated-control full --unmethylated-control bare --conversion-rate 0.98", (0.98, 0.0225), ""),
        ("--methylated-control bare --unmethylated-control full", (0.98, 0.003), "calls do not use it"),
        ("--methylated-control absent", (0.98, 0.003), "check that it was spiked in"),
    ],
)
def test_a_sound_controls_rate_is_used_unless_one_is_set(spiked, capsys, options, rates, warning):
    assert call(spiked.parent, spiked, "-l", "chr1", *options.split()) == 0
    _, conversion, _, background = header_of(spiked.parent / "a.vcf")["tapwoodChemistry"].replace(";", "").split()
    assert (float(conversion), float(background)) == pytest.approx(rates, abs=0.008)
    log = capsys.readouterr().err
    assert warning in log
    assert ("warning" in log) == bool(warning)
