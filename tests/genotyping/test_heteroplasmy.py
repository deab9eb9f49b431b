"""The mitochondrial genome, which is called by allele fraction."""

from types import SimpleNamespace

import pandas as pd
import pytest
from builders import tapwood, write_bam, write_fasta
from mitochondria import BASES, DELETION, IN_CPGS, NOISE, TRANSVERSIONS, reads_of
from panels import Panel, records_of

from tapwood.genotyping.ploidy import mitochondrial


def call(folder, reads, *more, contig="chrM"):
    bam, fasta = write_bam(folder / "a.bam", {contig: BASES}, reads), write_fasta(folder / "a.fa", {contig: BASES})
    files = "-o", folder / "a.vcf", "--bed", folder / "a.bed", "--cx", folder / "a.cx", "--gvcf", folder / "a.g.vcf"
    assert tapwood("call", bam, "-r", fasta, "--variants-only", "--phase", *files, *more) == 0
    return {at: record.samples[0] for at, record in records_of(folder / "a.vcf").items()}


@pytest.mark.parametrize(("chemistry", "converts"), [("taps", 0.003), ("bisulfite", 0.995)])
def test_each_fraction_from_two_percent_is_called_and_is_not_taken_for_methylation(tmp_path, chemistry, converts):
    planted = TRANSVERSIONS | IN_CPGS
    found = call(tmp_path, reads_of(planted | NOISE, converts=converts), "--chemistry", chemistry)
    assert found.keys() == {*planted, DELETION}
    assert all(len(own["AF"]) == 1 for own in found.values())  # A new C's converted reads are no T allele.
    for at, (_, share) in {**planted, DELETION: ("", 0.045)}.items():
        assert found[at]["AF"][0] == pytest.approx(share, abs=0.011 + 0.1 * min(share, 1 - share))
        assert (found[at]["GT"], found[at].phased) == ((share == 1, 1), False)
        assert found[at]["GQ"] >= (30 if share > 0.02 else 5)
    rows = pd.read_csv(tmp_path / "a.bed", sep="\t", index_col="start")
    assert rows.beta_est[list(IN_CPGS)[:-1]].max() < 0.15
    assert records_of(tmp_path / "a.g.vcf")[DELETION].samples[0]["AF"][1] == 0


@pytest.mark.parametrize(("share", "kept"), [(0.1, 1), (0.08, 5)])
def test_errors_of_one_read_direction_are_not_called(tmp_path, share, kept):
    reads = reads_of(dict.fromkeys(TRANSVERSIONS, ("C", share)), forward_only=True)
    assert call(tmp_path, [read for read in reads if int(read.name[1:]) % kept == 0]).keys() <= {DELETION}


def test_a_contig_that_is_named_as_haploid_stays_so(tmp_path):
    found = call(tmp_path, reads_of(TRANSVERSIONS, "MT"), "--haploid", "MT", contig="MT")
    assert {at: own["GT"] for at, own in found.items()} == dict.fromkeys(list(TRANSVERSIONS)[-2:], (1,))


def test_the_cohorts_vcf_has_each_samples_fraction(tmp_path):
    panel, at = Panel(tmp_path, write_fasta(tmp_path / "a.fa", {"chrM": BASES})), min(TRANSVERSIONS)
    for name, share in ("none", 0), ("some", 0.05), ("all", 1):
        panel.add(name, write_bam(tmp_path / f"{name}.bam", {"chrM": BASES}, reads_of({at: ("C", share)})))
    own = records_of(panel.cohort_vcf(["none", "some", "all"]))[at].samples.values()
    assert [each["GT"] for each in own] == [(0, 0), (0, 1), (1, 1)]
    assert [each["AF"][0] for each in own] == pytest.approx([0, 0.05, 1], abs=0.011)


@pytest.mark.parametrize(
    ("lengths", "found"),
    [
        ({"chr1": 9, "chrM": 5, "other": 16_569}, ["chrM"]),
        ({"1": 9, "gi|251831106": 16_569}, ["gi|251831106"]),
        ({"NC_012920.1": 5, "Pt": 5, "chrMs": 5}, ["NC_012920.1"]),
        ({f"scaffold{n}": 16_000 + n for n in range(2_000)}, []),
    ],
)
def test_it_is_found_by_name_or_else_by_length(lengths, found):
    assert mitochondrial(SimpleNamespace(lengths=lengths)) == found
