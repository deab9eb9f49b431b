"""Bisulfite and EM-seq libraries of every kind, made without the simulator."""

import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import lines_of, tapwood, windows_of
from digests import CPG_BETA, digested
from libraries import BISULFITE, CPG, NEURON, PLANT, TAPS, Library, call, header_of, pooled_beta, rate_of, rows_of

from tapwood.model.file import load_model, model_hash, save_model
from tapwood.model.starter import starter_for

HEAVY_PLANT = {"CG.": 0.95, "C.G": 0.85, "C..": 0.3}


def seen_beta(betas, context="CGA"):
    """The share of a context's cytosines that stay C."""
    return 1 - rate_of(betas, context, BISULFITE)


def assert_sound(folder, sample, convention="standard", betas=CPG):
    header = header_of(folder / "a.vcf")
    assert (header["tapwoodChemistryName"], header["tapwoodStrandConvention"]) == ("bisulfite", convention)
    assert max(sample.errors(folder / "a.vcf")) <= 1
    assert pooled_beta(folder / "a.bed") == pytest.approx(seen_beta(betas), abs=0.01)


def chh_beta(report):
    mod, unmod = np.array([row[3:5] for row in rows_of(report) if row[5] == "CHH"], int).sum(axis=0)
    return mod / (mod + unmod)


@pytest.mark.parametrize(
    ("betas", "contexts"), [(CPG, 0), ({}, 0), ({"CG.": 1}, 0), (NEURON, 4), (PLANT, 12), (HEAVY_PLANT, 12)]
)
def test_the_chemistry_and_its_methylated_contexts_are_told_from_the_reads(tmp_path, capsys, betas, contexts):
    sample = Library(betas, chemistry=BISULFITE)
    assert call(tmp_path, sample.write(tmp_path)[0]) == 0
    assert_sound(tmp_path, sample, betas=betas)
    header = header_of(tmp_path / "a.vcf")
    assert len(header["tapwoodMethylatedContexts"].split()) == 1 + contexts
    assert header["tapwoodModel"].endswith(model_hash(starter_for("bisulfite")))
    assert "called as bisulfite or EM-seq" in capsys.readouterr().err


@pytest.mark.parametrize("converted", [0.12, 0.5, 0.8])
def test_a_failed_conversion_is_refused_with_its_figures_unless_its_chemistry_is_named(tmp_path, capsys, converted):
    bam = Library(chemistry=(0.01, converted)).write(tmp_path)[0]
    assert call(tmp_path, bam) == 1
    shown = re.search(r"fits no chemistry.*? ([\d.]+)% at CHH,", capsys.readouterr().err)
    assert float(shown[1]) == pytest.approx(100 * converted, abs=5)
    assert not (tmp_path / "a.vcf").exists()
    assert call(tmp_path, bam, "--chemistry", "EM-seq") == 0
    assert "called as bisulfite or EM-seq, as asked, but" in capsys.readouterr().err


def test_a_named_chemistry_overrules_the_reads_with_a_warning(tmp_path, capsys):
    assert call(tmp_path, Library(chemistry=BISULFITE).write(tmp_path)[0], "--chemistry", "5-Base") == 0
    assert header_of(tmp_path / "a.vcf")["tapwoodChemistryName"] == "taps"
    assert "called as TAPS or 5-Base, as asked, but C reads as T in" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "convention"),
    [
        ({"reverse": True}, "reversed"),
        ({"directional": False}, "non-directional"),
        ({"directional": False, "tag": "XG"}, "tags"),
        ({"directional": False, "tag": "YD"}, "tags"),
    ],
)
def test_pbat_and_non_directional_libraries_are_called_like_any_other(tmp_path, kind, convention):
    sample = Library(chemistry=BISULFITE)
    assert call(tmp_path, sample.write(tmp_path, sample.reads(**kind))[0]) == 0
    assert_sound(tmp_path, sample, convention)


@pytest.mark.parametrize("share", [0.005, 0.06])
def test_a_few_fragments_on_the_wrong_strand_are_put_on_their_own(tmp_path, capsys, share):
    sample = Library(chemistry=BISULFITE, wrong_strand=share)
    assert call(tmp_path, sample.write(tmp_path)[0]) == 0
    assert_sound(tmp_path, sample)
    assert "escaped conversion" not in capsys.readouterr().err


@pytest.mark.parametrize("chemistry", [TAPS, BISULFITE])
def test_the_modbam_of_a_non_directional_library_has_the_calls_of_the_bed(tmp_path, chemistry):
    sample = Library(chemistry=chemistry, spacing=10**6, length=4000)
    bam = sample.write(tmp_path, sample.reads(directional=False))[0]
    assert call(tmp_path, bam, "--bam", tmp_path / "out.bam") == 0
    with pysam.AlignmentFile(tmp_path / "out.bam") as reads:
        calls = [ml >= 128 for read in reads for some in (read.modified_bases or {}).values() for _, ml in some]
    mod, unmod = np.array([row[15:17] for row in rows_of(tmp_path / "a.bed")], int).sum(axis=0)
    assert (sum(calls), len(calls)) == pytest.approx((mod, mod + unmod), abs=5)


@pytest.mark.parametrize(("name", "chemistry"), [("taps", TAPS), ("bisulfite", BISULFITE)])
def test_the_manuals_script_gets_the_original_bases_back_from_a_modbam(tmp_path, monkeypatch, name, chemistry):
    def bases(path):
        with pysam.AlignmentFile(path) as reads:
            return {(read.query_name, read.flag): read.query_sequence for read in reads}

    guide = (Path(__file__).parents[2] / "docs/guides/export-to-other-tools.md").read_text()
    bam = Library(chemistry=chemistry, length=3000).write(tmp_path)[0]
    assert call(tmp_path, bam, "--bam", tmp_path / "mod.bam") == 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["undo.py", name])
    exec(re.search(r"back from a modBAM.*?```python\n(.*?)```", guide, re.S)[1], {})
    assert bases("original.bam") == bases(bam) != bases("mod.bam")


def test_strands_and_escapes_do_not_depend_on_the_windows(tmp_path):
    sample, found = Library({"CG.": 0.5}, chemistry=BISULFITE, length=40_000), []
    bam = sample.write(tmp_path, sample.reads(8, directional=False, escaped=10, insert=700))[0]
    for volume in (1, 1 << 30):
        with windows_of(volume):
            assert call(tmp_path, bam) == 0
        found.append([lines_of(tmp_path / name) for name in ("a.vcf", "a.bed", "a.cx")])
    assert found[0] == found[1]


@pytest.mark.parametrize("betas", [{"CG.": 0.1}, NEURON, HEAVY_PLANT])
@pytest.mark.parametrize("escaped", [0, 10])
def test_molecules_that_escaped_conversion_give_no_methylation_and_no_others_do(tmp_path, capsys, betas, escaped):
    sample = Library(betas, chemistry=BISULFITE)
    assert call(tmp_path, sample.write(tmp_path, sample.reads(escaped=escaped))[0]) == 0
    assert_sound(tmp_path, sample, betas=betas)
    contexts = [f"C{one}{two}" for one in "ACT" for two in "ACT"]
    assert chh_beta(tmp_path / "a.cx") == pytest.approx(np.mean([seen_beta(betas, at) for at in contexts]), abs=0.005)
    shares = re.findall(r"([\d.]+)% of molecules escaped", capsys.readouterr().err)
    assert list(map(float, shares)) == pytest.approx([100 / escaped] if escaped else [], abs=0.5)


def test_a_library_of_which_half_escaped_is_refused(tmp_path, capsys):
    sample = Library(chemistry=BISULFITE)
    assert call(tmp_path, sample.write(tmp_path, sample.reads(escaped=2))[0]) == 1
    assert "50% of molecules are not converted at all" in capsys.readouterr().err


@pytest.mark.parametrize("chemistry", [TAPS, BISULFITE])
@pytest.mark.parametrize("kind", ["pairs", "single reads", "non-directional"])
def test_rrbs_has_no_methylation_from_filled_in_ends_and_loses_none_to_duplicates(tmp_path, chemistry, kind):
    bam, starts = digested(tmp_path, chemistry, kind, copies=20, unmarked=1)
    assert call(tmp_path, bam) == 0
    counts = {int(row[1]): (int(row[15]), int(row[16])) for row in rows_of(tmp_path / "a.bed")}
    # Each cut site's CpG is read on OT by the fragment that starts there, and on OB by the one that ends there.
    for strand in (0, 1):
        mod, unmod = np.array([counts[start + strand] for start in starts[1:-1]]).T
        assert (mod + unmod).mean() == pytest.approx(20, abs=0.5)
        assert mod.sum() / (mod + unmod).sum() == pytest.approx(CPG_BETA, abs=0.05)


def test_rrbs_has_no_false_calls_from_bases_added_for_diversity(tmp_path):
    assert call(tmp_path, digested(tmp_path, BISULFITE, "single reads", 20, unmarked=20, diversity=3)[0]) == 0
    assert [row for row in rows_of(tmp_path / "a.vcf") if row[4] != "."] == []


def test_rrbs_has_no_methylation_from_the_filled_in_ends_of_a_site_that_a_variant_made(tmp_path):
    bam, starts = digested(tmp_path, BISULFITE, "pairs", 40, unmarked=40, lacking=9)
    assert call(tmp_path, bam) == 0
    counts = [row[15:17] for row in rows_of(tmp_path / "a.bed") if int(row[1]) - starts[9] in (0, 1)]
    mod, unmod = np.array(counts, int).sum(axis=0)
    assert (mod + unmod, mod / (mod + unmod)) == pytest.approx((80, CPG_BETA), rel=0.15)
    assert header_of(tmp_path / "a.vcf")["tapwoodMasks"] == "nOT 0,0,0,0; nOB 0,0,0,0"


def test_the_mismatches_of_random_primers_count_for_nothing(tmp_path, capsys):
    sample, rng = Library(chemistry=BISULFITE), np.random.default_rng(1)

    def primed(read):
        bases = np.array(list(read.bases))
        primer = bases[-6:] if read.flag & 16 else bases[:6]
        primer[:] = np.where(rng.random(6) < 0.5, "G", primer)
        return dataclasses.replace(read, bases="".join(bases))

    assert call(tmp_path, sample.write(tmp_path, list(map(primed, sample.reads(reverse=True))))[0]) == 0
    assert "ignoring the first 6 bases of read 1 and 6 of read 2" in capsys.readouterr().err
    assert_sound(tmp_path, sample, "reversed")


def test_a_failed_conversion_is_refused_though_half_of_its_cpgs_are_unmethylated(tmp_path, capsys):
    assert call(tmp_path, Library({"CG.": 0.4}, chemistry=(0.01, 0.15)).write(tmp_path)[0]) == 1
    assert "fits no chemistry" in capsys.readouterr().err


def test_rrbs_keeps_marks_of_duplicates_that_ends_alone_cannot_have_made(tmp_path):
    bam, starts = digested(tmp_path, BISULFITE, "pairs", copies=20, unmarked=8)
    assert call(tmp_path, bam) == 0
    depths = {int(row[1]): int(row[15]) + int(row[16]) for row in rows_of(tmp_path / "a.bed")}
    assert {depths[start] for start in starts[:-1]} == {8}


def test_bismarks_lower_mapqs_for_mismatches_do_not_count_against_a_read(tmp_path):
    sample, found = Library(chemistry=BISULFITE, length=4000), []
    reads = sample.reads()
    for mapq in (40, 8):
        bam = sample.write(tmp_path, [dataclasses.replace(read, mapq=mapq) for read in reads])[0]
        (tmp_path / "header").write_text(pysam.view("-H", "--no-PG", str(bam)) + "@PG\tID:Bismark\n")
        named = tmp_path / f"{mapq}.bam"
        named.write_bytes(pysam.reheader(str(tmp_path / "header"), str(bam)))
        pysam.index(str(named))
        assert call(tmp_path, named) == 0
        found.append(lines_of(tmp_path / "a.vcf"))
    assert found[0] == found[1]


def test_a_model_of_the_other_chemistry_is_refused_with_the_cure(tmp_path, capsys):
    bam = Library(chemistry=BISULFITE, length=3000).write(tmp_path)[0]
    for chemistry, status in (("bisulfite", 0), ("taps", 1)):
        save_model(load_model(starter_for(chemistry)), tmp_path / "own.tapwood")
        assert call(tmp_path, bam, "--model", tmp_path / "own.tapwood") == status
    assert re.search("trained on TAPS.*has bisulfite.*name no model", capsys.readouterr().err)


def test_explain_says_which_cytosines_convert(tmp_path, capsys):
    sample = Library(chemistry=BISULFITE, length=3000)
    bam, fasta = sample.write(tmp_path)
    assert tapwood("explain", bam, "-r", fasta, "-l", f"chr1:{sample.bases.index('CTT', 1010) + 1}") == 0
    assert "an unmethylated C reads as T" in capsys.readouterr().out
