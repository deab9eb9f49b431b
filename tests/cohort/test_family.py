"""A child with its parents: the pedigree's check, de novo variants, and methylation by parent."""

import dataclasses
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from builders import tapwood, write_bam, write_fasta
from panels import Panel, records_of

from tapwood.cohort.inheritance import FATHER, MOTHER, de_novo_probabilities
from tapwood.genotyping.copies import WORST, unobserved_copies
from tapwood.genotyping.settings import CallSettings
from tapwood.pipeline.jobs import truth
from tapwood.runtime.errors import TapwoodError


@pytest.fixture(scope="module")
def panel(trio, tmp_path_factory):
    people, folder, fasta = trio
    panel = Panel(tmp_path_factory.mktemp("family"), fasta)
    for name in people.copies:
        panel.add(name, folder / f"{name}.bam")
        panel.add(f"phased {name}", folder / f"{name}.bam", phase=True)
    return panel


def phased(vcf, but=()):
    own = {at: record.samples[0] for at, record in records_of(vcf).items() if at not in but}
    return {at: call["GT"] for at, call in own.items() if call.phased}


def test_a_trio_has_its_de_novo_variants_as_its_only_errors(trio, panel):
    people, (_, de_novo, figures) = trio[0], panel.family("child", father="father", mother="mother")
    found = records_of(de_novo)
    assert {at: record.alts[0] for at, record in found.items()} == people.de_novo
    assert ["CPGti" in record.info for record in found.values()] == [True, False]
    assert all(record.info["DNP"] > 0.5 and "PASS" in record.filter for record in found.values())
    assert figures["de_novo"] == {"listed": 2, "passing": 2, "passing_at_cpgs": 1, "passing_indels": 0}
    assert (figures["mendelian"]["snv_errors"], figures["warnings"]) == (2, [])
    assert all(0.15 < figures[role]["kinship"] < 0.35 for role in ("father", "mother"))


def test_bcftools_finds_the_same_in_the_cohorts_vcf(trio, panel, tmp_path):
    vcf = panel.cohort_vcf(["child", "father", "mother"])
    subprocess.run(["bcftools", "+trio-dnm2", "-p", "child,father,mother", "-o", tmp_path / "a.vcf", vcf], check=True)
    scores = {at: record.samples["child"]["DNM"] for at, record in records_of(tmp_path / "a.vcf").items()}
    assert set(sorted(scores, key=scores.get)[-2:]) == trio[0].de_novo.keys()


@pytest.mark.parametrize("roles", [("father", "mother"), ("father",), ("mother",)])
def test_transmission_phases_just_where_a_parent_is_homozygous(trio, panel, roles):
    copies, (vcf, _, figures) = trio[0].copies, panel.family("child", **{role: role for role in roles})
    told = {at for role in roles for at, (one, other) in copies[role].items() if one == other}
    wanted = {at: has for at, has in copies["child"].items() if sum(has) == 1 and at in told}
    # With one parent, a de novo variant seems to be the other's.
    assert phased(vcf, trio[0].de_novo if len(roles) == 1 else ()).items() <= wanted.items()
    assert figures["phased"] == len(phased(vcf)) > 0.95 * len(wanted)
    assert (figures["de_novo"] is None) == (len(roles) == 1)


def test_the_parents_own_reads_phase_variants_that_all_three_have(trio, panel):
    copies, found = trio[0].copies, phased(panel.family("child", father="phased father", mother="phased mother")[0])
    shared = [
        at for at in copies["father"] if all(sum(copies[name][at]) == 1 for name in ("child", "father", "mother"))
    ]
    linked = [
        at
        for at in shared
        for near in (at - 40, at + 40)
        if near in copies["father"]
        and near not in shared
        and 1 in (sum(copies["father"][near]), sum(copies["mother"][near]))
    ]
    assert found.items() <= copies["child"].items()
    assert len(found.keys() & linked) >= len(linked) - 1 >= 5


def test_a_false_father_is_named_and_gives_no_phase(trio, panel):
    vcf, de_novo, figures = panel.family("child", father="stranger", mother="mother")
    [warning] = figures["warnings"]
    assert "gives stranger as its father, but they share no allele" in warning
    assert (figures["de_novo"], records_of(de_novo), figures["mother"]["is_trusted"]) == (None, {}, True)
    assert len(phased(vcf)) > 20
    assert phased(vcf, trio[0].de_novo).items() <= trio[0].copies["child"].items()


def test_swapped_parents_are_told_by_their_depth_on_x(trio, tmp_path):
    people = trio[0]
    contigs = dict.fromkeys(("chr1", "chrX"), people.bases)
    panel = Panel(tmp_path, write_fasta(tmp_path / "ref.fa", contigs))
    for name, on_x in ("child", 20), ("father", 10), ("mother", 20):
        others = [dataclasses.replace(read, name=f"x{read.name}", contig="chrX") for read in people.reads(name, on_x)]
        panel.add(name, write_bam(tmp_path / f"{name}.bam", contigs, people.reads(name, 20) + others))
    assert panel.family("child", father="father", mother="mother")[2]["warnings"] == []
    vcf, _, figures = panel.family("child", father="mother", mother="father")
    assert ["its reads look" in warning for warning in figures["warnings"]] == [True, True]
    assert not phased(vcf)


def test_another_persons_calls_are_refused(trio, tmp_path):
    panel = Panel(tmp_path, trio[2])
    for name in "child", "stranger":
        panel.add(name, trio[1] / f"{name}.bam")
    shutil.copy(tmp_path / "stranger.called", tmp_path / "child.called")
    with pytest.raises(TapwoodError, match=r"child.bam: lacks \d+% of the alleles in its called_vcf"):
        panel.observe(["child"])


def test_a_males_calls_are_refused_unless_his_sex_is_given(trio, tmp_path):
    contigs = {"chrX": trio[0].bases}
    reads = [dataclasses.replace(read, contig="chrX") for read in trio[0].reads("father", 10)]
    panel = Panel(tmp_path, write_fasta(tmp_path / "ref.fa", contigs))
    vcf = panel.add("father", write_bam(tmp_path / "a.bam", contigs, reads), sex="male")
    with pytest.raises(TapwoodError, match="is haploid on chrX"):
        truth.called(vcf, panel.fasta, CallSettings(), tmp_path / "called")


def test_the_imprinted_region_is_one_row_that_names_the_mother(trio, panel, tmp_path):
    (people, folder, fasta), (vcf, _, _) = trio, panel.family("child", father="father", mother="mother")
    files = "-o", tmp_path / "a.vcf", "--asm", tmp_path / "asm.bed", "--haplotype-bed", tmp_path / "h.bed"
    assert tapwood("call", folder / "child.bam", "-r", fasta, "--phased-vcf", vcf, "--variants-only", *files) == 0
    [region] = pd.read_csv(tmp_path / "asm.bed", sep="\t").itertuples()
    assert region.methylated_parent == "mother"
    assert np.allclose([region.start, region.end], [people.IMPRINTED.start, people.IMPRINTED.stop], atol=300)
    counts = pd.read_csv(tmp_path / "h.bed", sep="\t").query("6000 <= start < 10000")
    assert {*counts.parent_1, *counts.parent_2} == {"father", "mother"}
    assert counts.mod_1.sum() < 0.1 * counts.unmod_1.sum()
    own = {at: record.samples[0] for at, record in records_of(tmp_path / "a.vcf").items()}
    joined = {at: call["GT"] for at, call in own.items() if call.get("PS") == region.phase_set}
    assert joined.items() <= people.copies["child"].items()
    assert joined.keys() > phased(vcf).keys()  # The reads add variants that both parents have.


def probability(child, father, mother, ploidies=(2, 2, 2), givers=()):
    trio = unobserved_copies(np.array(ploidies))[None]
    trio["costs"][0] = trio["pl"][0] = [child, father, mother]
    trio["is_known"] = True
    return de_novo_probabilities(trio, list(givers))[0]


def test_a_forests_doubt_of_a_plain_allele_counts_for_less_if_no_parent_shows_it():
    trio = unobserved_copies(np.full(6, 2)).reshape(2, 3)
    trio["pl"], trio["refs"], trio["is_known"] = [(480, 0, 900), (0, 90, 900), (0, 90, 900)], 25, True
    trio["costs"][:, 0], trio["alts"] = (40, 0, 900), [(14, 0, 0), (14, 0, 1)]
    assert de_novo_probabilities(trio, []) == pytest.approx([5e-5 / (5e-5 + 1e-4), 5e-5 / (5e-5 + 1e-2)], rel=0.01)


def test_de_novo_probabilities_worked_by_hand():
    carrier, clean = (119, 0, 99), (0, 90, 900)
    assert probability(carrier, clean, clean) > 0.999
    assert probability(carrier, (0, 37, 900), clean) == pytest.approx(5e-5 / (5e-5 + 10**-3.7 / 4), rel=0.01)
    assert probability(carrier, (30, 0, 300), clean) < 1e-6
    assert probability(clean, clean, clean) < 1e-6
    son, has_it = (119, WORST, 0), (900, WORST, 0)
    assert probability(son, has_it, clean, (1, 1, 2), [MOTHER]) > 0.999  # He has no X of his father's.
    assert probability(son, has_it, (0, 0, 0), (1, 1, 2), [FATHER]) < 1e-6
