import shutil
import subprocess

import pytest

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.haplotypes import apply_edits, read_individual

TEXT = "GATCAAAAAGCTCTCTGGAC"  # at 1-based positions 11 to 30


def haplotypes(reference, truth, contig="c", seed=1):
    edits = read_individual(truth, reference, Regions.whole(reference.lengths), seed).edits[contig]
    return [apply_edits(each, reference.fetch(contig, 0, reference.lengths[contig]), 0) for each in edits]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(12, "A", "C,T", "1|2")], ["GCTCAAAAAGCTCTCTGGAC", "GTTCAAAAAGCTCTCTGGAC"]),
        ([(14, "CAA", "C,CAAA", "1|2")], ["GATCAAAGCTCTCTGGAC", "GATCAAAAAAGCTCTCTGGAC"]),
        ([(12, "ATC", "GG", "1"), (29, "A", "<DEL>", "1/1")], ["GGGAAAAAGCTCTCTGGAC"] * 2),
        ([(12, "A", "T", "./."), (13, "T", "G", ".|1")], [TEXT, "GAGCAAAAAGCTCTCTGGAC"]),
        ([(14, "C", "CGG", "1|0"), (14, "C", "T", "1|0")], ["GATTGGAAAAAGCTCTCTGGAC", TEXT]),
        ([(11, "GATC", "G", "1|0"), (13, "T", "A,*", "2|1")], ["GAAAAAGCTCTCTGGAC", "GAACAAAAAGCTCTCTGGAC"]),
        ([(11, "GATC", "G", "1|0"), (13, "T", "A", "1|1")], ["GAAAAAGCTCTCTGGAC", "GAACAAAAAGCTCTCTGGAC"]),
    ],
    ids=["two SNVs", "two indels", "haploid complex", "missing", "SNV on an anchor", "star", "overlap"],
)
def test_records_give_these_haplotypes(make_reference, make_truth, rows, expected):
    built = haplotypes(make_reference(40, {10: TEXT}), make_truth(*rows))
    assert [decode(each.bases)[10:-10] for each in built] == expected


@pytest.mark.parametrize("seed", range(6))
def test_unphased_records_that_overlap_go_on_different_haplotypes(make_reference, make_truth, seed):
    truth = make_truth((11, "GATC", "G", "0/1"), (13, "T", "A", "0/1"))
    built = haplotypes(make_reference(40, {10: TEXT}), truth, seed=seed)
    assert {decode(each.bases)[10:-10] for each in built} == {"GAAAAAGCTCTCTGGAC", "GAACAAAAAGCTCTCTGGAC"}


def test_indels_move_to_the_left_of_their_repeats(make_reference, make_truth):
    truth = make_truth((18, "AA", "A", "1|0"), (26, "T", "TCT", "0|1"))
    deleted, inserted = haplotypes(make_reference(40, {10: TEXT}), truth)
    assert set(range(40)) - set(deleted.places) == {14}
    assert inserted.places[inserted.ranks > 0].tolist() == [19, 19]
    assert decode(inserted.bases)[10:-10] == "GATCAAAAAGCTCTCTCTGGAC"


@pytest.mark.skipif(not shutil.which("bcftools"), reason="needs bcftools")
def test_haplotypes_equal_those_of_bcftools_consensus(demo):
    truth = demo / "control.truth.vcf.gz"
    for number, built in enumerate(haplotypes(Reference(demo / "reference.fa"), truth, "demo1"), 1):
        command = ["bcftools", "consensus", "-H", str(number), "-s", "control", "-f", demo / "reference.fa", truth]
        fasta = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert decode(built.bases) == "".join(fasta.split(">")[1].splitlines()[1:])


@pytest.mark.parametrize(
    ("rows", "contig", "message"),
    [
        ([(12, "C", "T", "0/1")], "c", "REF at c:12 is C, but .* has A"),
        ([(13, "T", "A", "0/1"), (12, "A", "T", "0/1")], "c", "not sorted"),
        ([(12, "A", "T", "0/1")], "chrC", "not in the reference"),
        ([(12, "A", "T", "x/y")], "c", "damaged"),
    ],
)
def test_bad_truth_sets_are_refused(make_reference, make_truth, rows, contig, message):
    with pytest.raises(TapwoodError, match=message):
        haplotypes(make_reference(40, {10: TEXT}), make_truth(*rows, contig=contig))
