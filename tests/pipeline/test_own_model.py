"""Which model calls a sample whose chemistry the run's model was not trained on."""

import shutil

import pytest

from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.jobs import samples
from tapwood.pipeline.jobs.own_model import own_model
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings


@pytest.mark.slow
@pytest.mark.parametrize(("named", "is_replaced"), [("auto", True), ("taps", False)])
def test_only_the_workflows_own_model_gives_way_to_the_starter(demo, tmp_path, named, is_replaced):
    trained, brought, profile = tmp_path / "results/model/model.tapwood", tmp_path / "model.tapwood", tmp_path / "p"
    trained.parent.mkdir(parents=True)
    for path in (trained, brought):
        shutil.copy(STARTER_MODEL, path)
    reads = demo / ("bisulfite.bam" if is_replaced else "patient.bam")
    samples.profile([reads], demo / "reference.fa", ParseSettings(), named, SpikeIns(), 1, profile)
    assert own_model(trained, profile) == (STARTER_MODEL if is_replaced else trained)
    assert own_model(brought, profile) == brought
