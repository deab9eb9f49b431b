"""What a run that was killed, or whose inputs changed under it, leaves for the next."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tapwood.pipeline.provenance import Provenance, mark_end


class Job:
    """As much of one of Snakemake's jobs as its provenance reads."""

    def __init__(self, source, made, setting=1):
        self.input, self.output, self.non_derived_params, self.wildcards_dict = [source], [made], [setting], {}
        self.rule = SimpleNamespace(shellcmd="cp", basedir="rules")
        self.dag = SimpleNamespace(dependencies={self: {}})

    def work(self):
        Path(self.output[0]).write_text(Path(self.input[0]).read_text())


def new_run():
    return Provenance("results", "rules", {})


def run_whole(job):
    (run := new_run()).begin([job])
    job.work()
    run.end(job)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("reads").write_text("old")
    run_whole(job := Job("reads", "results/model"))
    assert new_run().change_in(job) == ""
    return job


def test_what_a_killed_job_wrote_is_stale_under_its_settings_and_under_the_earlier_ones(job):
    other = Job("reads", "results/model", setting=2)
    new_run().begin([other])
    other.work()
    assert ["no record" in new_run().change_in(each) for each in (job, other)] == [True, True]


def test_a_job_on_a_cluster_counts_though_it_outlived_its_run_but_not_for_the_next_try(job):
    new_run().begin([job])
    job.work()
    mark_end(job)
    assert new_run().change_in(job) == ""
    new_run().begin([job])
    assert "no record" in new_run().change_in(job)


def test_an_input_that_is_replaced_while_its_job_runs_has_changed(job):
    (run := new_run()).begin([job])
    job.work()
    Path("reads").write_text("newer")
    run.end(job)
    assert new_run().change_in(job) == "Its inputs have changed"


def test_a_result_that_the_user_replaces_stays_and_what_follows_it_is_stale(job):
    run_whole(following := Job("results/model", "results/calls"))
    Path("results/model").write_text("the user's own")
    assert [new_run().change_in(each) for each in (job, following)] == ["", "Its inputs have changed"]
