"""The signs of a paralog, and the guard that keeps a forest from rejecting plain evidence without one."""

import json

import numpy as np
import pytest
from builders import Read, edited, evidence_of, random_bases, tapwood, write_bam, write_fasta
from libraries import call, rows_of

from tapwood.features.columns import FEATURE_NAMES
from tapwood.model.scoring import Scorer

BASES = random_bases(12_000, 31, without_cpg=True)
PLACES = range(500, 11_500, 400)


def with_snvs(*offsets):
    bases = BASES
    for at in (place + offset for place in PLACES for offset in offsets):
        bases = edited(bases, at, "A" if bases[at] in "CT" else "T")
    return bases


def library(folder, *haplotypes):
    """Each haplotype is read 15 times over, by reads that start every ten bases."""
    reads = [
        Read(f"{number}.{start}", 16 * (start // 10 % 2), start, bases[start : start + 150])
        for number, bases in enumerate(haplotypes)
        for start in range(number, len(BASES) - 150, 10)
    ]
    return write_bam(folder / "r.bam", {"chr1": BASES}, reads), write_fasta(folder / "ref.fa", {"chr1": BASES})


def features_at(folder, haplotypes, position):
    bam, fasta = library(folder, *haplotypes)
    [(_, result)] = evidence_of([bam], fasta, "features", usual_depth=30)
    [row] = result.features[result.alleles.rows["position"] == position]
    return dict(zip(FEATURE_NAMES, row.tolist(), strict=True))


def test_a_crowd_on_one_of_two_haplotypes_has_no_sign_of_a_paralog(tmp_path):
    found = features_at(tmp_path, [BASES, with_snvs(0, 20, 40, 60)], PLACES[3])
    assert (found["heterozygotes_nearby"], found["linked_markers"], found["third_haplotype_fraction"]) == (3, 3, 0)
    assert (found["pooled_alt_fraction"], found["depth_ratio"], found["other_haplotype_depth_ratio"]) == (0.5, 1, 1)
    assert found["alt_reads_mean_strays"] == 0 < found["alt_reads_mean_mismatches"]


def test_a_third_haplotype_shows_in_the_combinations_the_balance_and_the_depth(tmp_path):
    found = features_at(tmp_path, [BASES, with_snvs(10), with_snvs(0, 20)], PLACES[3])
    assert (found["heterozygotes_nearby"], found["linked_markers"], found["most_discordant"]) == (2, 1, 14)
    assert found["pooled_alt_fraction"] == pytest.approx(1 / 3)
    assert (found["depth_ratio"], found["other_haplotype_depth_ratio"]) == (1.5, 2)


@pytest.fixture
def rejecting_everything(monkeypatch):
    monkeypatch.setattr(Scorer, "calibrate", lambda _, kinds, votes: np.full(len(kinds), 0.01))


@pytest.mark.usefixtures("rejecting_everything")
@pytest.mark.parametrize("has_paralog", [False, True])
def test_plain_evidence_is_rejected_only_for_a_reason_and_is_counted(tmp_path, has_paralog):
    bam, fasta = library(tmp_path, BASES, with_snvs(0, 20), *[with_snvs(10, 30)] * has_paralog)
    assert call(tmp_path, bam) == 0
    called = [int(row[1]) - 1 for row in rows_of(tmp_path / "a.vcf") if row[4] != "."]
    assert called == ([] if has_paralog else [place + offset for place in PLACES for offset in (0, 20)])

    assert tapwood("qc", bam, "-r", fasta, "--json", tmp_path / "qc.json") == 0
    found = json.loads((tmp_path / "qc.json").read_text())
    counts = found["variants"]["plain_rejected"], found["variants"]["plain_guarded"]
    assert counts == ((4 * len(PLACES), 0) if has_paralog else (0, 2 * len(PLACES)))
    assert any("strong, balanced evidence" in warning for warning in found["warnings"])


@pytest.mark.usefixtures("rejecting_everything")
def test_explain_says_when_the_guard_made_the_call(tmp_path, capsys):
    bam, fasta = library(tmp_path, BASES, with_snvs(0))
    assert tapwood("explain", bam, "-l", f"chr1:{PLACES[3] + 1}", "-r", fasta) == 0
    assert "the forest rejects it, but its evidence is plain" in " ".join(capsys.readouterr().out.split())
