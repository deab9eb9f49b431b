import pytest
from builders import lines_of, tapwood


def positions(here, words):
    assert tapwood("call", "-r", "ref.fa", "-o", "a.vcf", "--device", "cpu", *words.split()) == 0
    return [int(line.split()[1]) for line in lines_of(here / "a.vcf")]


@pytest.mark.parametrize(
    ("region", "expected"), [("chr1:98", [98]), ("chr1:98-", [98, 101, 102]), ("chr1:99-", [101, 102]), ("chr1:99", [])]
)
def test_a_position_is_one_base_and_a_dash_runs_to_the_contigs_end(here, region, expected):
    assert positions(here, f"reads.bam -l {region}") == expected


@pytest.mark.parametrize("words", ["reads.bam --ml", "--ml reads.bam", "--ml --variants-only reads.bam"])
def test_a_bare_ml_means_the_default_threshold(here, words):
    assert positions(here, f"--variants-only {words}") == [98]


@pytest.mark.parametrize("words", ["--ml 1 reads.bam", "reads.bam --ml=1"])
def test_ml_takes_its_number_even_if_a_file_has_that_name(here, words):
    (here / "1").touch()
    assert positions(here, f"--variants-only {words}") == []


def test_a_mistyped_threshold_is_not_taken_for_a_file(here, capfd):
    assert tapwood("call", "reads.bam", "-r", "ref.fa", "--ml", "0,8") == 2
    assert "'0,8' is not a valid" in capfd.readouterr().err


def test_explain_takes_a_bare_ml_too(here, capfd):
    said = []
    for words in ([], ["--ml"]):
        assert tapwood("explain", *words, "reads.bam", "-r", "ref.fa", "-l", "chr1:98") == 0
        said.append(capfd.readouterr().out)
    assert said[0] == said[1]
