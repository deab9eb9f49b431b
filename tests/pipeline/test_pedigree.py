"""The sheet's father and mother."""

import pytest

from tapwood.pipeline.pedigree import read_pedigree
from tapwood.pipeline.sheet import read_sheet


def pedigree_of(folder, father, mother, more=""):
    (sheet := folder / "s.csv").write_text(
        "sample,reads,sex,subject,Father,Mother\n"
        f"kid,k.bam,,,{father},{mother}\ndad,d.bam,m,Al,{more},\nmum,m.bam,f,,0,0\nother,o.bam,,,,\n"
    )
    return read_pedigree(sheet, read_sheet(sheet))


@pytest.mark.parametrize("father", ["dad", "Al", " dad "])
def test_parents_are_named_by_sample_or_by_subject(tmp_path, father):
    pedigree = pedigree_of(tmp_path, father, "mum")
    assert pedigree == ({"kid": {"father": "dad", "mother": "mum"}}, [])
    assert pedigree.among(["kid", "mum"]) == {"kid": {"mother": "mum"}}
    assert pedigree.among(["dad", "mum"]) == pedigree.among(["kid"]) == {}


@pytest.mark.parametrize(
    ("father", "mother", "kept", "cause"),
    [
        ("Dad", "mum", ["mother"], "its father Dad is ignored, since no sample has that name"),
        ("mum", "dad", [], "that sample is female"),
        ("other", "other", [], "both parents"),
        ("kid", "mum", ["mother"], "its own ancestor"),
    ],
)
def test_a_link_that_cannot_be_right_is_dropped_with_its_cause(tmp_path, caplog, father, mother, kept, cause):
    pedigree = pedigree_of(tmp_path, father, mother)
    assert list(pedigree.parents.get("kid", {})) == kept
    assert cause in pedigree.warnings[0][1]
    assert cause in caplog.text


def test_numbers_that_pandas_wrote_as_floats_name_their_samples(tmp_path):
    (sheet := tmp_path / "s.csv").write_text("sample,reads,father,mother\n1,k.bam,101.0,0.0\n101,d.bam,,\n")
    assert read_pedigree(sheet, read_sheet(sheet)) == ({"1": {"father": "101"}}, [])


def test_a_longer_cycle_is_broken(tmp_path):
    assert [child for child, _ in pedigree_of(tmp_path, "dad", "mum", more="kid").warnings] == ["dad"]
