"""What must be right in a tumour that nobody has declared."""

import json

import numpy as np
import pandas as pd
import pytest
from builders import edited, fragment, random_bases, tapwood, write_bam, write_fasta
from epigenomes import Epigenomes

from tapwood.cohort.relatedness import relate, subject_warnings
from tapwood.qc.fractions import estimate_contamination
from tapwood.qc.snv_counts import SNV_COUNTS


def test_a_subclonal_t_at_an_unmethylated_cpg_is_no_methylation(tmp_path):
    bases = random_bases(1_500, 4)
    at, reads = bases.index("CG", 700), []
    for number in range(1_600):
        own = edited(bases, at, "T") if number // 2 % 20 < 3 else bases
        start = number * 37 % 1_300
        reads += fragment(str(number), own, start, start + 200, number % 2 == 0, number // 40 % 10 == 0)
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    assert tapwood("call", bam, "-r", fasta, "--bed", tmp_path / "a.bed") == 0
    betas = pd.read_csv(tmp_path / "a.bed", sep="\t", index_col="start").beta_est
    assert betas[at] == pytest.approx(betas[at + 1], abs=0.05)
    assert betas[at] < 0.16


@pytest.fixture(scope="module", params=[44, 64])
def lost(request, tmp_path_factory):
    """Half or more of the cells have lost haplotype 2, and most of their methylation."""
    normal = Epigenomes.at_random(60_000, spacing=150)
    cells = Epigenomes(normal.bases, {at: (alt, (1, 2)) for at, (alt, own) in normal.snvs.items() if 1 in own}, 1)
    depth = request.param
    reads = cells.reads(lambda *_: 0.1, depth=depth)
    for read in reads:
        read.name += "t"
    return normal.write(tmp_path_factory.mktemp("lost"), reads + normal.reads(lambda *_: 0.85, depth=96 - depth))


def test_lost_heterozygosity_is_no_contamination(lost, tmp_path):
    for kind, warnings in ("normal", 1), ("tumour", 0):
        assert tapwood("qc", lost[0], "-r", lost[1], "--json", tmp_path / "qc.json", "--kind", kind) == 0
        found = json.loads((tmp_path / "qc.json").read_text())
        assert (found["contamination"] or 0) < 0.03
        assert sum("as in a tumour" in each for each in found["warnings"]) == warnings


def test_lost_heterozygosity_is_no_allele_specific_methylation(lost, tmp_path):
    assert tapwood("call", lost[0], "-r", lost[1], "--asm", tmp_path / "asm.bed", "-o", tmp_path / "a.vcf") == 0
    assert (tmp_path / "a.vcf").read_text().count("|") > 10
    assert pd.read_csv(tmp_path / "asm.bed", sep="\t").empty


@pytest.mark.parametrize("minor", [0.05, 0.15, 0.2, 0.33])
def test_no_degree_of_loss_along_a_whole_chromosome_passes_for_contamination(minor):
    rng, snvs = np.random.default_rng(0), np.zeros(5_000, SNV_COUNTS)
    depths, snvs["position"] = rng.poisson(35, len(snvs)), 1_000 * np.arange(len(snvs))
    snvs["refs"] = rng.binomial(depths, rng.choice([0.001, minor, 1 - minor], len(snvs)))
    snvs["alts"], snvs["third_chances"] = depths - snvs["refs"], 2 * depths
    snvs["third_bases"] = rng.poisson(0.002 * depths)
    found = estimate_contamination([snvs[snvs["alts"] > depths / 4]])
    assert found.share < 0.01 if minor > 0.3 else found is None


def test_a_tumour_that_has_lost_half_its_heterozygosity_matches_its_normal_and_not_a_stranger():
    rng = np.random.default_rng(0)
    normal, stranger = rng.binomial(2, rng.uniform(0.1, 0.9, 5_000), (2, 5_000))
    tumour = np.where((normal == 1) & (np.arange(5_000) < 3_000), 2 * rng.integers(2, size=5_000), normal)
    pairs, names = relate(np.array([normal, tumour, stranger], np.int8)), ["normal", "tumour", "stranger"]
    assert list(subject_warnings(pairs, names, ["a", "a", "b"])) == []
    assert {name for name, _ in subject_warnings(pairs, names, ["a", "b", "b"], {1})} == set(names)


def test_end_motifs_are_those_from_before_conversion(tmp_path):
    bases = random_bases(20_000, 6)
    starts = [at for at in range(19_000) if bases.startswith("CCGA", at)]
    reads = [
        read
        for start in starts
        for number in range(4)
        for read in fragment(f"{start}.{number}", bases, start, bases.index("TTTG", start + 150) + 4, number % 2, True)
    ]
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    assert tapwood("qc", bam, "-r", fasta, "--json", tmp_path / "qc.json", "--kind", "plasma") == 0
    motifs = json.loads((tmp_path / "qc.json").read_text())["end_motifs"]
    assert {motif for motif, count in motifs.items() if count} == {"CCGA", "CAAA"}
