import re

import pandas as pd
import pysam
import pytest
from builders import Read, edited, molecules, random_bases, tapwood, write_bam, write_fasta
from scipy.stats import binomtest

PLAIN = random_bases(200, without_cpg=True)
WITH_CPG = edited(PLAIN, 99, "ACGA")


@pytest.fixture
def spiked(tmp_path):
    """One CpG in each of three contigs, and a second control whose CpG is a C>T variant."""
    contigs = {"chr1": WITH_CPG, "lambda": WITH_CPG, "puc": WITH_CPG, "mutant": WITH_CPG, "absent": WITH_CPG}
    reads = molecules(WITH_CPG, 20, 0.5) + molecules(edited(WITH_CPG, 100, "T"), 20, contig="mutant")
    reads += molecules(WITH_CPG, 1000, 0.9, contig="lambda") + molecules(WITH_CPG, 1000, 0.02, contig="puc")
    return write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)


def test_controls_give_their_rates_whatever_the_regions(qc, spiked, capsys):
    found = qc(*spiked, "--methylated-control", "lambda", "--unmethylated-control", "puc", "-l", "chr1")
    assert (found["conversion_rate"], found["conversion_bases"]) == (0.9, 2000)
    assert (found["background_rate"], found["background_source"]) == (0.02, "control")
    assert found["conversion_interval"] == pytest.approx(list(binomtest(1800, 2000).proportion_ci(method="wilson")))
    assert found["reads"]["used"] == 40
    assert {"conversion is 90.0%", "background is 2.0%"} < {warning.split(",")[0] for warning in found["warnings"]}
    assert re.search(r"^Conversion +90.0% \(88.6% to 91.2%\)$", capsys.readouterr().out, re.MULTILINE)


def test_controls_are_left_out_of_the_samples_figures_and_their_variants_out_of_the_rates(qc, spiked):
    found = qc(
        *spiked, "--methylated-control", "lambda", "--unmethylated-control", "mutant", "-l", "chr1 lambda mutant"
    )
    assert found["beta"] == {"cpgs": 1, "mean": 0.5, "histogram": [0, 0, 0, 0, 0, 1, 0, 0, 0, 0]}
    assert (found["depth"]["median"], found["variants"]["snvs"]) == (40, 0)
    assert found["background_rate"] == 0


def test_a_control_without_reads_is_warned_of(qc, spiked):
    found = qc(*spiked, "--methylated-control", "absent", "--unmethylated-control", "mutant", "-l", "absent")
    assert (found["conversion_rate"], found["beta"]["mean"], found["depth"]["median"]) == (None, None, None)
    assert any("absent has no CpG bases" in warning for warning in found["warnings"])
    assert any("no read lies in the regions" in warning for warning in found["warnings"])


@pytest.mark.parametrize("names", [("lamda", "puc"), ("puc", "puc")])
def test_a_wrong_control_is_one_line(spiked, tmp_path, capsys, names):
    options = "--methylated-control", names[0], "--unmethylated-control", names[1], "--json", tmp_path / "qc.json"
    assert tapwood("qc", spiked[0], "-r", spiked[1], *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"control {names[0]}" in line
    assert not list(tmp_path.glob("*json*"))


def test_figures_agree_with_the_files_of_a_call_and_the_planted_bias_is_masked(qc, demo, tmp_path, capsys):
    inputs, masks = (demo / "patient.bam", demo / "reference.fa"), ("--nOT", "auto", "--nOB", "AUTO")
    found, printed = qc(*inputs, *masks), capsys.readouterr().out
    vcf, bed = tmp_path / "a.vcf.gz", tmp_path / "a.bed.gz"
    assert tapwood("call", inputs[0], "-r", inputs[1], *masks, "-o", vcf, "--bed", bed, "--variants-only") == 0

    assert found["masks"]["used"] == found["masks"]["needed"]
    for a, b, c, d in found["masks"]["used"].values():
        assert (a, b, d) == (0, 0, 0)
        assert 2 <= c <= 7
    assert found["warnings"] == []
    assert found["conversion_rate"] is None
    assert 0.003 < found["background_rate"] < 0.0042  # the planted rate, and sequencing errors

    with pysam.VariantFile(vcf) as file:
        header, calls = (
            str(file.header),
            [(call.ref, call.samples[0].alleles) for call in file if "PASS" in call.filter],
        )
    sizes = [len(alt) - len(ref) for ref, alleles in calls for alt in set(alleles) - {ref, "*"}]
    insertions, deletions = sum(size > 0 for size in sizes), sum(size < 0 for size in sizes)
    assert min(insertions, deletions) > 10
    assert [found["variants"][key] for key in ("insertions", "deletions")] == [insertions, deletions]
    assert re.search(rf"^Indels +{insertions + deletions}\nIns/del +{insertions / deletions:.2f} ", printed, re.M)
    calls = [(ref, alleles) for ref, alleles in calls if all(len(allele) == 1 for allele in (ref, *alleles))]
    assert "Masks=nOT 0,0,{},0; nOB 0,0,{},0".format(*(mask[2] for mask in found["masks"]["used"].values())) in header
    changes = [{ref, base} in ({"A", "G"}, {"C", "T"}) for ref, alleles in calls for base in set(alleles) - {ref, "*"}]
    homozygous = sum(len(set(alleles)) == 1 for _, alleles in calls)
    assert found["variants"]["snvs"] == len(calls)
    assert found["variants"]["ti_tv"] == changes.count(True) / changes.count(False)
    assert found["variants"]["het_hom"] == (len(calls) - homozygous) / homozygous

    rows = pd.read_csv(bed, sep="\t")
    rows["copies"] = [bases.count("CG"[side == "-"]) for bases, side in zip(rows.genotype, rows.strand, strict=True)]
    cpgs = rows.groupby(["#chr", rows.start - (rows.strand == "-")]).agg(
        {"mod_corrected": "sum", "unmod_corrected": "sum", "copies": list, "cpg": "first"}
    )
    # Where one chromosome lacks the C and the other the G, the CpG has no fragments.
    is_split = (cpgs.copies.map(tuple) == (1, 1)) & (cpgs.mod_corrected + cpgs.unmod_corrected == 0)
    copies = cpgs.copies.map(min).mask(is_split, 0)[cpgs.cpg == "REF"]
    de_novo = sum((rows.cpg == "NEW") & (rows.strand == "+"))
    assert list(found["cpgs"].values()) == [len(copies), sum(copies == 0), sum(copies == 1), de_novo]
    assert min(found["cpgs"].values()) > 20
    betas = cpgs.mod_corrected / (cpgs.mod_corrected + cpgs.unmod_corrected)
    assert found["beta"]["mean"] == pytest.approx(betas.mean())
    depths = rows.coverage[rows.cpg == "REF"]
    assert (found["depth"]["mean"], found["depth"]["median"]) == pytest.approx((depths.mean(), depths.median()))
    assert sum(found["depth"]["histogram"]) == len(depths)


def test_slippage_follows_the_share_of_molecules_that_slip(qc, tmp_path, capsys):
    bases = "".join(edited(random_bases(200, seed), 99, "C" + "A" * 12 + "C") for seed in range(40))
    fasta, rates = write_fasta(tmp_path / "a.fa", {"chr1": bases}), []
    for slipped in (0, 6):
        reads = [
            Read(f"{at}.{number}", 0, at, bases[at : at + 50] + bases[at + 51 : at + 101], "50M1D50M")
            if number < slipped
            else Read(f"{at}.{number}", 0, at, bases[at : at + 100])
            for at in range(50, len(bases), 200)
            for number in range(30)
        ]
        rates.append(qc(write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), fasta)["slippage"]["homopolymer"][12])
        assert re.search(rf"^Slippage +{rates[-1]:.1%} ", capsys.readouterr().out, re.MULTILINE)
    assert rates[0] < 0.01
    assert rates[1] == pytest.approx(6 / 30, rel=0.15)
    assert qc(tmp_path / "a.bam", fasta, "-q", 255)["slippage"] is None


def test_real_taps_reads_convert_well_on_the_control_alone(qc, real_data):
    inputs = real_data / "taps-mouse-lambda/reads.bam", real_data / "taps-mouse-lambda/ref.fa.gz"
    found = qc(*inputs, "--methylated-control=bacteriophage_lambda_CpG", "--unmethylated-control=2kb_3_Unmodified")
    assert 0.97 < found["conversion_rate"] < 0.99
    assert 0 < found["background_rate"] < 0.006
    found = qc(*inputs)
    assert (found["conversion_rate"], found["background_source"]) == (None, "CpC")
    assert 0 < found["background_rate"] < 0.006


def test_a_real_reversed_library_is_reported_so(qc, real_data):
    found = qc(real_data / "taps-lambda-reversed/reads.bam", real_data / "taps-lambda-reversed/ref.fa.gz")
    assert found["strand_convention"] == "reversed"
    assert found["beta"]["mean"] > 0.8
    assert found["background_rate"] < 0.006
