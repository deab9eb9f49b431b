"""Crowds, replacements, long indels and expanded repeats, from reads that bwa aligned after conversion."""

import itertools
import json
import random

import pysam
import pytest
from builders import random_bases, tapwood
from diploids import BETA, HET, HOM, OTHER_HET, Diploid, needs_bwa, normalised, passing, with_motifs
from libraries import call, pooled_beta, rows_of

pytestmark = needs_bwa


def other_base(base, draw):
    return draw.choice("ACGT".replace(base, ""))


def scores(folder):
    truth = "--truth", folder / "truth.vcf", "--confident", folder / "confident.bed"
    assert tapwood("evaluate", folder / "a.vcf", "-r", folder / "ref.fa", *truth, "--json", folder / "a.json") == 0
    found = json.loads((folder / "a.json").read_text())
    return {key: found["snv"]["genotype"][key] + found["indel"]["genotype"][key] for key in ("tp", "fp", "fn")}


def sure_references(gvcf, start, end):
    """The blocks that overlap a range and vouch for it."""
    with pysam.VariantFile(gvcf) as file:
        blocks = [line for line in file if line.alts == ("<*>",) and line.start < end and line.stop > start]
        return [(line.start, line.stop) for line in blocks if line.samples[0]["GQ"] >= 10]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Twelve SNVs within 150 bases of one haplotype, at each of 20 places."""
    folder, draw = tmp_path_factory.mktemp("crowded"), random.Random(1)
    bases, places = with_motifs([""] * 20, seed=1, spacing=700)
    variants = [
        (at, bases[at], other_base(bases[at], draw), (HET, OTHER_HET)[number % 2])
        for number, start in enumerate(places)
        for at in draw.sample(range(start, start + 150), 12)
    ]
    assert call(folder, Diploid(bases, variants, 1).write(folder)) == 0
    return folder


def test_crowded_snvs_are_called_and_leave_beta_unbiased(crowded):
    found = scores(crowded)
    assert found["fp"] == 0
    assert found["tp"] >= 0.98 * 240
    assert pooled_beta(crowded / "a.bed") == pytest.approx(BETA, abs=0.01)


@pytest.mark.slow
def test_records_in_crowds_do_not_depend_on_where_the_work_is_cut(crowded, tmp_path):
    (tmp_path / "ref.fa").symlink_to(crowded / "ref.fa")
    found = {"a.vcf": [], "a.bed": []}
    for start, end in itertools.pairwise([0, *range(650, 14_000, 1411), 20_000]):
        assert call(tmp_path, crowded / "reads.bam", "-l", f"chr1:{start + 1}-{end}") == 0
        for name, rows in found.items():
            rows += [row for row in rows_of(tmp_path / name) if start < int(row[1]) + (name == "a.bed") <= end]
    assert found == {name: rows_of(crowded / name) for name in found}


def test_replacements_of_any_shape_are_called(tmp_path):
    shapes, draw = [(4, 4), (5, 5), (7, 7), (12, 12), (3, 9), (10, 2), (15, 8), (6, 18)], random.Random(2)
    bases, places = with_motifs([""] * 2 * len(shapes), seed=2, spacing=500)
    variants = [
        (at, bases[at : at + lost], "".join(other_base(base, draw) for base in bases[at : at + gained]), copies)
        for at, ((lost, gained), copies) in zip(places, itertools.product(shapes, (HET, HOM)), strict=True)
    ]
    assert call(tmp_path, Diploid(bases, variants, 2).write(tmp_path)) == 0
    found = scores(tmp_path)
    assert found["fp"] == found["fn"] == 0 < found["tp"]


def test_a_replacement_with_dozens_of_changes_is_called_whole(tmp_path):
    bases, places = with_motifs([""] * 4, seed=8, spacing=600)
    variants = [(at, bases[at : at + 70], random_bases(70, at), HOM) for at in places]
    sample = Diploid(bases, variants, 8)
    assert call(tmp_path, sample.write(tmp_path)) == 0
    calls = sorted(passing(tmp_path / "a.vcf"), key=lambda row: (row[0], len(row[2]) != len(row[1])))
    for at, ref, alt, _ in reversed(calls):
        kept = len(ref) != len(alt)
        bases = bases[: at + kept] + alt[kept:] + bases[at + len(ref) :]
    assert bases == sample.haplotypes[0]


def test_indels_as_long_as_a_read_are_called(tmp_path):
    kinds = list(itertools.product((70, 110, 150), (HET, HOM), (False, True)))
    bases, places = with_motifs([""] * len(kinds), seed=3, spacing=900)
    variants = [
        (at, bases[at], bases[at] + random_bases(size, at), copies)
        if is_insertion
        else (at, bases[at : at + 1 + size], bases[at], copies)
        for at, (size, copies, is_insertion) in zip(places, kinds, strict=True)
    ]
    assert call(tmp_path, Diploid(bases, variants, 3).write(tmp_path)) == 0
    assert normalised(tmp_path / "a.vcf", tmp_path / "ref.fa") == normalised(
        tmp_path / "truth.vcf", tmp_path / "ref.fa"
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [("TTTC", "TTTG"), ("TTTCTTTC", "TTTCTTTT"), ("TTTCTTTCTTTC", "TTTCTTTATTTC"), ("TTTC" * 4, "TTTT" + "TTTC" * 3)],
)
def test_two_insertions_of_one_length_in_one_repeat_are_two_alleles(tmp_path, one, other):
    bases, places = with_motifs(["GA" + "TTTC" * 6 + "AG"] * 3, seed=4)
    variants = [(at + 1, "A", "A" + text, copies) for at in places for text, copies in [(one, HET), (other, OTHER_HET)]]
    assert call(tmp_path, Diploid(bases, variants, 4).write(tmp_path)) == 0
    assert scores(tmp_path) == {"tp": 6, "fp": 0, "fn": 0}


def test_an_insertion_with_an_odd_base_inside_a_repeat_is_told_from_one_without(tmp_path):
    kinds = [("GT", 10, "GTGTGT", "GTGTTT"), ("A", 14, "AA", "CA"), ("AATG", 8, "AATG", "AATC")] * 3
    bases, places = with_motifs([f"CC{unit * copies}CC" for unit, copies, _, _ in kinds], seed=9)
    variants = [
        (at + 9, bases[at + 9], bases[at + 9] + text, copies)
        for at, (_, _, one, other) in zip(places, kinds, strict=True)
        for text, copies in [(one, HET), (other, OTHER_HET)]
    ]
    assert call(tmp_path, Diploid(bases, variants, 9).write(tmp_path)) == 0
    assert scores(tmp_path) == {"tp": 18, "fp": 0, "fn": 0}


@pytest.mark.parametrize("other", [10, 200])
def test_an_expansion_opposite_a_short_insertion_does_not_pass_for_a_homozygote(tmp_path, other):
    bases, places = with_motifs(["TT" + "CAG" * 10 + "TT"] * 6, 10, 1500)
    variants = [(at + 1, "T", "T" + "CAG" * n, has) for at in places for n, has in [(10, HET), (other, OTHER_HET)]]
    assert call(tmp_path, Diploid(bases, variants, 10).write(tmp_path)) == 0
    found = [(row[6], row[9][:3]) for row in rows_of(tmp_path / "a.vcf") if row[4] != "."]
    if other == 10:
        assert found == [("PASS", "1/1")] * 6
    else:
        assert [name for name, _ in found] == ["Unspanned"] * 6


@pytest.mark.parametrize("copies", [HET, HOM])
@pytest.mark.parametrize(("unit", "had", "gained"), [("CAG", 20, 30), ("GGGGCC", 3, 100), ("AT", 15, 200)])
def test_an_expansion_that_no_fragment_spans_is_named_and_not_vouched_for(tmp_path, unit, had, gained, copies):
    bases, places = with_motifs([f"AC{'T' * (unit != 'AT')}{unit * had}{'T' if unit != 'AT' else 'C'}"] * 3, 5, 1500)
    anchors = [bases.index(unit * had, at) - 1 for at in places]
    bam = Diploid(bases, [(at, bases[at], bases[at] + unit * gained, copies) for at in anchors], 5).write(tmp_path)
    assert call(tmp_path, bam, "--gvcf", tmp_path / "a.g.vcf") == 0
    assert passing(tmp_path / "a.vcf") == []
    named = [int(row[1]) - 1 for row in rows_of(tmp_path / "a.vcf") if row[6] == "Unspanned"]
    for at in anchors:
        assert any(abs(position - at) <= len(unit) * had for position in named)
        assert sure_references(tmp_path / "a.g.vcf", at, at + 1 + len(unit) * had) == []


def test_no_block_vouches_for_an_insertion_too_long_to_call_or_for_a_rejected_one(tmp_path):
    bases, places = with_motifs([""] * 6, seed=6, spacing=1200)
    sizes = itertools.product((4, 30, 500), (HET, HOM))
    variants = [
        (at, bases[at], bases[at] + random_bases(size, at), has) for at, (size, has) in zip(places, sizes, strict=True)
    ]
    assert call(tmp_path, Diploid(bases, variants, 6).write(tmp_path), "--gvcf", tmp_path / "a.g.vcf", "--ml", 1) == 0
    assert passing(tmp_path / "a.vcf") == []
    for at in places:
        assert sure_references(tmp_path / "a.g.vcf", at, at + 1) == []
        assert sure_references(tmp_path / "a.g.vcf", at + 40, at + 41)


def test_no_block_vouches_for_the_bases_under_the_clips_at_a_long_deletion(tmp_path):
    bases, [at, _] = with_motifs([""] * 2, seed=11, spacing=1500)
    bam = Diploid(bases, [(at, bases[at : at + 400], bases[at], HET)], 11).write(tmp_path, depth=60)
    assert call(tmp_path, bam, "--gvcf", tmp_path / "a.g.vcf") == 0
    assert sure_references(tmp_path / "a.g.vcf", at, at + 50) == []
    assert sure_references(tmp_path / "a.g.vcf", at + 350, at + 400) == []
    assert sure_references(tmp_path / "a.g.vcf", at - 41, at - 40)


@pytest.mark.parametrize("repeat", ["AC" * 28, random_bases(14, 1) * 4, random_bases(28, 2) * 2])
@pytest.mark.parametrize(("length", "is_spanned"), [(50, False), (150, True)])
def test_a_block_vouches_for_a_repeat_only_if_reads_span_it(tmp_path, length, is_spanned, repeat):
    bases, [at] = with_motifs([f"G{repeat}T"], seed=7)
    assert call(tmp_path, Diploid(bases, [], 7).write(tmp_path, length=length), "--gvcf", tmp_path / "a.g.vcf") == 0
    assert bool(sure_references(tmp_path / "a.g.vcf", at, at + 57)) == is_spanned
