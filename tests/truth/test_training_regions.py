"""Which model a VCF's header names, and so which regions evaluation must warn of."""

from pathlib import Path

import pytest

from tapwood.genome.reference import Reference
from tapwood.model.file import model_hash
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.header import MODEL_KEY
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.provenance import training_regions

STARTER_OF_FIRST_RELEASE = "ee0e5a25119c4f8815ceb5f0fe5dcd4b87911fa2595b9de2d87169841138aaee"
OWN_MODEL = Path(__file__).parents[1] / "release/0.2.0/model.tapwood"


@pytest.fixture
def regions(tmp_path):
    (tmp_path / "r.fa").write_text(">chr20\nACGT\n")
    (tmp_path / "r.fa.fai").write_text("chr20\t4\t7\t4\t5\n")

    def find(recorded, model):
        (tmp_path / "a.vcf").write_text("##fileformat=VCFv4.2\n" + (f"{MODEL_KEY}{recorded}\n" if recorded else ""))
        return training_regions(tmp_path / "a.vcf", model, Reference(tmp_path / "r.fa"))

    return find


@pytest.mark.parametrize("recorded", [STARTER_OF_FIRST_RELEASE, model_hash(STARTER_MODEL)])
def test_the_starter_of_any_release_is_recognised(regions, recorded):
    assert regions(recorded, None).bases == regions(recorded, STARTER_MODEL).bases > 0
    with pytest.raises(TapwoodError, match="made with another model"):
        regions(recorded, OWN_MODEL)


def test_another_model_gets_a_warning_until_it_is_named(regions, caplog):
    assert regions(model_hash(OWN_MODEL), OWN_MODEL) is not None
    assert regions(model_hash(OWN_MODEL), None) is None
    (warning,) = caplog.messages
    assert "may overlap the regions that trained its model" in warning


def test_another_callers_file_has_only_the_regions_of_a_named_model(regions, caplog):
    assert regions(None, None) is None
    assert regions(None, STARTER_MODEL).bases > 0
    assert caplog.messages == []
