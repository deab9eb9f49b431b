import re

import numpy as np
import pytest
from builders import Read, edited, lines_of, molecules, random_bases, tapwood, write_bam, write_fasta
from matplotlib.image import imread

from tapwood.explain.words import DESCRIPTIONS, INDEL_DESCRIPTIONS, value_in_words
from tapwood.features.columns import FEATURE_NAMES, NOT_REALIGNED

BASES = edited(random_bases(600, seed=3, without_cpg=True), 98, "AACGAA")


@pytest.fixture
def explained(tmp_path, capfd):
    def run(reads, position, *options, bases=BASES, status=0):
        fasta, bam = write_fasta(tmp_path / "r.fa", {"chr1": bases}), tmp_path / "a.bam"
        site = position if isinstance(position, str) else f"chr1:{position}"
        assert tapwood("explain", write_bam(bam, {"chr1": bases}, reads), "-r", fasta, "-l", site, *options) == status
        printed = capfd.readouterr()
        return printed.err if status else printed.out

    return run


def with_base(base, count, **more):
    return molecules(edited(BASES, 100, base), count, **more)


def test_every_feature_has_words_of_its_own():
    for words in (DESCRIPTIONS, INDEL_DESCRIPTIONS):
        assert list(words) == list(FEATURE_NAMES)
        assert len(set(words.values())) == len(FEATURE_NAMES)
    values = [("alt_fraction", -1), ("mapq_gap", -1), ("base_after", 2), ("is_transition", 1), ("margin", 1234.5678)]
    assert [value_in_words(*value) for value in values] == ["none", "-1", "G", "yes", "1235"]
    values = [("haplotype_margin", NOT_REALIGNED), ("haplotype_margin", -1), ("indel_odds", -1), ("alt_misfit", -1)]
    assert [value_in_words(*value) for value in values] == ["none", "-1", "-1", "none"]


def test_a_variant_shows_its_reads_its_forest_and_steps_that_add_up(explained, tmp_path):
    reads = with_base("C", 6, methylated=0.5) + with_base("T", 5)
    text = explained(reads, 101, "--top", 3, "--plot", tmp_path / "a.png")
    assert re.search(r"OT +0 +3 +0 +8 +a methylated C reads as T here\n +OB +0 +6 +0 +5\n", text)
    assert re.search(r"C>T  probability (0.9|1.0)\d+  PASS, genotype C/T\nScored by the cpg forest", text)
    *parts, total = map(float, re.findall(r"^ +([+-]?\d+\.\d\d) ", text, re.MULTILINE))
    assert len(parts) == 5
    assert sum(parts) == pytest.approx(total, abs=0.03)
    assert "likelihood ratio for ALT" in text
    assert len(np.unique(imread(tmp_path / "a.png").reshape(-1, 4)[::7], axis=0)) > 10


@pytest.mark.parametrize(
    ("reads", "position", "words"),
    [
        (with_base("C", 10, methylated=1), 101, "gate dropped this site.*support T.\nOn OT, T counts as conversion"),
        (with_base("C", 10), 101, "gate dropped this site.*every fragment shows the reference"),
        (with_base("C", 10) + with_base("A", 1, strands="T"), 101, "gate dropped this site.*support A.$"),
        (with_base("T", 10) + with_base("A", 1, strands="T"), 101, "The gate dropped A, for"),
        (with_base("C", 10), 500, "No reads"),
        (with_base("C", 10), 1, "No reads"),
        ([*with_base("C", 3), Read("unplaced", 0, 500, BASES[500:], mapq=0)], 600, "No reads"),
    ],
)
def test_it_says_what_no_forest_saw(explained, reads, position, words):
    assert re.search(words, explained(reads, position))


def test_a_site_without_a_reference_base_or_alleles_can_be_drawn(explained, tmp_path):
    text = explained(with_base("T", 5), 101, "--plot", tmp_path / "a.svg", bases=edited(BASES, 100, "N"))
    assert "reference has no base" in text
    assert "reference has no base" in (tmp_path / "a.svg").read_text()


@pytest.mark.slow
def test_ploidy_and_the_threshold_decide_the_verdict(explained):
    reads = with_base("C", 9) + with_base("A", 6)
    assert "PASS, genotype C/A" in explained(reads, 101)
    assert "rejected: below 1" in explained(reads, 101, "--ml", 1)
    assert "rejected as NotHaploid" in explained(reads, 101, "--haploid", "chr1")
    assert "alleles fill the genotype" in explained(
        with_base("G", 9) + with_base("A", 6), 101, "--haploid", "chr1", "--ml", 0
    )


@pytest.mark.parametrize(
    ("site", "options", "message"),
    [
        ("chr1:5 chr1:9", [], "not one"),
        ("chr1:601", [], "from 1 to 600"),
        ("chr9:5", [], "chr9"),
        ("chr1:5", ["--plot", "a.txt"], "end the name in .png"),
    ],
)
def test_bad_input_gets_one_line(explained, site, options, message):
    [line] = explained(with_base("C", 2), site, *options, status=1).splitlines()
    assert message in line


@pytest.mark.slow
def test_the_probability_is_that_of_call_under_the_same_options(demo, tmp_path, capfd):
    given = [
        demo / "patient.bam",
        "-r",
        demo / "reference.fa",
        "-Q",
        25,
        "--max-coverage",
        12,
        "--conversion-rate",
        0.9,
    ]
    assert tapwood("call", *given, "-l", "demo1:1-60000", "--all", "--variants-only", "-o", tmp_path / "a.vcf") == 0
    records = [line.split("\t") for line in lines_of(tmp_path / "a.vcf") if "Tangled" not in line]
    doubtful = [fields for fields in records if 0.3 < float(fields[5]) < 15 and len(fields[3] + fields[4]) == 2][:4]
    assert len(doubtful) == 4
    for contig, position, _, _, alts, *_, sample in doubtful:
        assert tapwood("explain", *given, "-l", f"{contig}:{position}") == 0
        found = re.findall(r"\b\w>(\w)  probability (\S+)", capfd.readouterr().out)
        expected = zip(alts.split(","), map(float, sample.split(":")[5].split(",")), strict=True)
        assert [(alt, float(probability)) for alt, probability in found] == list(expected)
