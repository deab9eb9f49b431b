"""Indels are planted in a haplotype's text: lower case is inserted, and `-` deleted."""

import itertools
import re

import numpy as np
import pytest
from builders import Read, edited, lines_of, random_bases, tapwood, write_bam, write_fasta
from matplotlib.image import imread

from tapwood.chemistry.rates import Chemistry
from tapwood.explain.drawing import MOST_ROWS
from tapwood.explain.words import INDEL_DESCRIPTIONS
from tapwood.features.columns import INDEL_FEATURES
from tapwood.genotyping.settings import CallSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.jobs import samples as jobs
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute

# The G before the run is at POS 300.
BASES = edited(random_bases(700, seed=5, without_cpg=True), 288, "TACGTCATCTCGAAAAAACTGCATGATCCTAG")
SHORTER, SHORTEST = edited(BASES, 300, "-"), edited(BASES, 300, "--")
LONGER = BASES[:300] + "a" + BASES[300:]
_NAMES = itertools.count()


def reads_of(haplotype, count, strands="TB", methylated=False, start=230, length=150):
    reads = []
    for strand, number in itertools.product(strands, range(count)):
        first = start + number % 20
        text = haplotype[first : first + length]
        kinds = ("D" if letter == "-" else "I" if letter.islower() else "M" for letter in text)
        cigar = "".join(f"{len(list(run))}{kind}" for kind, run in itertools.groupby(kinds))
        bases = text.replace("-", "").upper()
        if methylated:
            bases = bases.replace("CG", "TG" if strand == "T" else "CA")
        reads.append(Read(f"r{next(_NAMES)}", 16 * (strand == "B"), first, bases, cigar))
    return reads


@pytest.fixture
def explained(tmp_path, capfd):
    def run(reads, position, *options, bases=BASES):
        bam, fasta = (
            write_bam(tmp_path / "a.bam", {"chr1": bases}, reads),
            write_fasta(tmp_path / "r.fa", {"chr1": bases}),
        )
        assert tapwood("explain", bam, "-r", fasta, "-l", f"chr1:{position}", *options) == 0
        return capfd.readouterr().out

    return run


def drawing_in(text):
    return text[text.index("fits best:\n\n") + 12 : text.index("\n\n  . as the haplotype")].splitlines()


def verdicts_in(text):
    return dict(re.findall(r"^(\w+>\w+)  probability \S+  (.*)", text, re.MULTILINE))


def test_an_indel_gets_the_vcfs_probability_and_steps_in_its_own_words(explained, tmp_path):
    text = explained(reads_of(BASES, 7) + reads_of(SHORTER, 6), 300, "--top", 200)
    assert (
        tapwood("call", tmp_path / "a.bam", "-r", tmp_path / "r.fa", "--variants-only", "-o", tmp_path / "a.vcf") == 0
    )
    [record] = lines_of(tmp_path / "a.vcf")
    probability = float(record.rpartition(":")[2])
    assert f"GA>G  probability {probability:.4f}  PASS, genotype GA/G\nScored by the indel forest" in text
    assert re.search(r"REF +ALT +unclear +other\n +OT +7 +6 +0 +0\n +OB +7 +6 +0 +0\n", text)
    start, *steps, total = re.findall(r"^ +([+-]?\d+\.\d\d)  (.{7})  (.*)", text, re.MULTILINE)
    assert sum(float(change) for change, _, _ in (start, *steps)) == pytest.approx(float(total[0]), abs=0.1)
    values = {words: value.strip() for _, value, words in steps}
    assert set(values) <= {INDEL_DESCRIPTIONS[name] for name in INDEL_FEATURES}
    assert (values["bases gained or lost"], values["ALT fragments on OT"]) == ("-1", "6")


@pytest.mark.slow
def test_fragments_are_drawn_under_their_haplotypes_with_conversion_apart_from_errors(explained, tmp_path):
    reads = reads_of(BASES, 6, methylated=True) + reads_of(LONGER, 7)
    reads += reads_of(edited(BASES, 306, "T"), 1, "T")  # a C outside CpGs
    reads += reads_of(edited(BASES, 290, "T"), 1, "B")  # a CpG's C, on the strand that cannot convert it
    reads += reads_of(SHORTER, 1, "T") + reads_of(BASES[:300] + "aa" + BASES[300:], 1, "B")
    reads += reads_of(BASES, 1, "T", length=73)
    text = explained(reads, 300, "--plot", tmp_path / "a.png")
    assert drawing_in(text) == [
        "                          v",
        "  reference    TACGTCATCTCG--AAAAAACTGCATGATCCT",
        "",
        "  haplotype 1  TACGTCATCTCG--AAAAAACTGCATGATCCT  as the reference; 14 fragments",
        "        6 OT   ..t.......t.  ..................",
        "        1 OT   ............  ......T...........",
        "        6 OB   ...a.......a  ..................",
        "        1 OB   ..T.........  ..................",
        "",
        "  haplotype 2  TACGTCATCTCGA-AAAAAACTGCATGATCCT  300 G>GA; 15 fragments, 1 with a gap",
        "        7 OT   ............. ..................",
        "        7 OB   ............. ..................",
        "        1 OB   ............A...................",
        "",
        "  either       TACGTCATCTCG--AAAAAACTGCATGATCCT  drawn on haplotype 1; 2 fragments, 1 with a gap",
        "        1 OT   ............  -.................",
        "        1 OT   ............  ...",
    ]
    colours = {
        bytes(pixel).hex()
        for pixel in np.unique(
            np.rint(255 * imread(tmp_path / "a.png")[::3, ::3, :3]).astype(np.uint8).reshape(-1, 3), axis=0
        )
    }
    assert {"9fd3f2", "f29a5c", "d9a3e0"} <= colours


def test_conversion_is_judged_by_the_haplotypes_own_cpgs(explained):
    joined = edited(BASES, 307, "-")  # CTG becomes CG
    rows = drawing_in(explained(reads_of(joined, 8, methylated=True), 307))
    assert rows[3:] == [
        "  haplotype    ATCTCGAAAAAAC-GCATGATCCTAG  307 CT>C; 16 fragments",
        "        8 OT   ....t.......t ............",
        "        8 OB   .....a....... a...........",
    ]


def test_a_deep_site_keeps_to_a_few_rows_with_its_rare_slips_among_them(explained):
    reads = reads_of(SHORTEST, 1, "B")
    for at in (*range(289, 299), *range(308, 317)):
        reads += reads_of(edited(SHORTER, at, "N"), 50)
    _, _, _, top, *rows = drawing_in(explained(reads, 300, "--max-coverage", 0))
    assert len(rows) == MOST_ROWS
    assert f"1901 fragments, 1 with a gap, {1901 - sum(int(row.split()[0]) for row in rows)} not drawn" in top
    assert [row.split()[:2] for row in rows if "-" in row] == [["1", "OB"]]
    assert {row.split()[1] for row in rows} == {"OT", "OB"}


def test_two_indels_with_one_anchor_are_spelt_as_in_the_vcf(explained):
    found = verdicts_in(explained(reads_of(SHORTER, 8) + reads_of(SHORTEST, 8), 300, "--ml", 0.01))
    assert set(found) == {"GAA>GA", "GAA>G"}
    assert set(found.values()) in ({"PASS, genotype GA/G"}, {"PASS, genotype G/GA"})


def test_an_snv_and_an_indel_at_one_position_each_have_a_verdict(explained):
    text = explained(reads_of(edited(BASES, 299, "T"), 8) + reads_of(LONGER, 8), 300, "--ml", 0.01)
    assert list(verdicts_in(text).items()) == [("G>T", "PASS, genotype G/T"), ("G>GA", "PASS, genotype G/GA")]
    assert re.findall(r"Scored by the (\w+)", text) == ["other", "indel"]


def test_an_snv_under_a_deletion_has_a_star_and_points_to_the_deletion(explained):
    text = explained(reads_of(edited(BASES, 308, "T"), 8) + reads_of(edited(BASES, 307, "---"), 8), 309, "--ml", 0.01)
    assert verdicts_in(text) == {"G>T": "PASS, genotype T/*"}
    assert "See chr1:306 for ACTG>A (called)" in text


@pytest.mark.parametrize(("position", "is_inside"), [(299, False), (301, True), (306, True), (307, False)])
def test_a_base_of_an_indels_repeat_points_to_its_pos(explained, position, is_inside):
    text = explained(reads_of(LONGER, 8), position)
    assert ("See chr1:300 for G>GA (called)" in text, "The gate dropped" in text) == (is_inside, not is_inside)
    marker, reference, *_ = drawing_in(text)
    assert reference[15 : len(marker)].replace("-", "") == BASES[288:position]


def test_a_passing_allele_that_neither_haplotype_has_is_rejected_for_that(explained):
    reads = reads_of(SHORTER, 9) + reads_of(SHORTEST, 9) + reads_of(edited(BASES, 309, "A"), 2)
    assert verdicts_in(explained(reads, 310, "--ml", 0))["C>A"].startswith("rejected as NoHaplotype")


def test_a_rejected_indel_is_drawn_as_gaps_in_the_reference(explained):
    text = explained(reads_of(BASES, 7) + reads_of(SHORTER, 2), 300, "--ml", 1)
    assert verdicts_in(text) == {"GA>G": "rejected: below 1"}
    assert "as the reference; 18 fragments, 4 with a gap" in text


def test_an_indel_in_too_long_a_repeat_has_no_verdict_and_no_drawing(explained, tmp_path):
    bases = BASES[:300] + "AT" * 105 + BASES[300:]
    reads = reads_of(edited(bases, 300, "--"), 5, length=220) + reads_of(bases, 5, length=220)
    text = explained(reads, 300, "--plot", tmp_path / "a.svg", bases=bases)
    assert "GAT>G  Tangled: proposed by 10 of 20 fragments\n" in text
    assert "has a repeat of over 200" in text
    assert not re.search("probability|fits best|gate", text)
    assert "Tangled" in (tmp_path / "a.svg").read_text()


def test_an_indel_that_others_crowd_out_says_so(explained):
    reads = [read for size in range(1, 14) for read in reads_of(BASES[:300] + "a" * size + BASES[300:], 7 - size // 13)]
    text = explained(reads, 300)
    assert len(verdicts_in(text)) == 8
    assert re.search(r"G>GA{13}  Tangled: .*only with --all\n.*too many indels", text)


def test_the_table_spells_indels_as_the_vcf_does_and_has_no_rows_for_a_star(tmp_path):
    one, other = edited(SHORTER, 340, "----"), edited(SHORTEST, 342, "ACGT"["ACGT".index(BASES[342]) ^ 1])
    reads = [write_bam(tmp_path / "a.bam", {"chr1": BASES}, reads_of(edited(one, 299, "T"), 9) + reads_of(other, 9))]
    fasta, compute = write_fasta(tmp_path / "r.fa", {"chr1": BASES}), Compute("cpu", 1)
    profile, evidence, features, scores, table = (tmp_path / name for name in ("p.json", "e", "f", "s", "a.tsv.gz"))
    jobs.profile(reads, fasta, ParseSettings(), "auto", SpikeIns(), 1, profile)
    jobs.parse(
        reads,
        fasta,
        profile,
        None,
        [],
        ParseSettings(),
        Chemistry(),
        CallSettings(),
        0,
        [],
        [],
        0,
        1,
        compute,
        evidence,
    )
    jobs.features([evidence], profile, Chemistry(), compute, [features])
    jobs.score([features], profile, STARTER_MODEL, compute, [scores])
    jobs.explain(
        [evidence], [features], [scores], fasta, profile, STARTER_MODEL, CallSettings(ml=0.01), 1, compute, table
    )
    assert tapwood("call", *reads, "-r", fasta, "--ml", 0.01, "--variants-only", "-o", tmp_path / "a.vcf") == 0

    records = [line.split("\t") for line in lines_of(tmp_path / "a.vcf")]
    alleles = [[position, ref, alt] for _, position, _, ref, alts, *_ in records for alt in alts.split(",")]
    assert ["300", "GAA", "GA"] in alleles
    assert alleles[-1][2] == "*"
    rows = [line.split("\t") for line in lines_of(table)]
    assert [row[1:4] for row in rows] == alleles[:-1]
    assert [row[4] == "indel" for row in rows] == [False, True, True, True, False]
    assert (tmp_path / "a.tsv.gz.tbi").exists()
