"""`tapwood run` with a config that names only the sheet and the reference, and what it says."""

import functools
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from builders import lines_of, tapwood

from tapwood.runtime.device import choose_device

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow


def run(folder, *options):
    command = [sys.executable, "-m", "tapwood", "run", "-d", folder, *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def configure(folder, reads, reference, **more):
    (folder / "config").mkdir(exist_ok=True)
    (folder / "s.tsv").write_text(f"sample\treads\na\t{reads}\n")
    (folder / "config/config.yaml").write_text(json.dumps({"samples": "s.tsv", "reference": str(reference), **more}))


def test_real_taps_reads_are_called_in_one_job_in_a_few_lines(real_data, tmp_path):
    reads, reference = real_data / "taps-mouse-lambda/reads.bam", real_data / "taps-mouse-lambda/ref.fa.gz"
    configure(tmp_path, reads, reference)
    status, said = run(tmp_path)
    assert status == 0, said
    lines = said.splitlines()
    assert len(lines) < 15
    assert [said.count(words) for words in ("marked as a duplicate", "biased at the ends", "done: call a")] == [1, 0, 1]
    assert lines[-1] == f"tapwood: the results are in {tmp_path}/results; start at report.html"
    assert "localrule call:" in next(tmp_path.glob(".snakemake/log/*.log")).read_text()
    assert ("parsing on the GPU" in (tmp_path / "logs/call/a.log").read_text()) == (choose_device("auto") == "gpu")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("benchmarks/*/*")] == [
        "benchmarks/call/a.tsv"
    ]

    vcf, bed = tmp_path / "a.vcf", tmp_path / "a.bed"
    assert tapwood("call", reads, "-r", reference, "--variants-only", "--device", "cpu", "-o", vcf, "--bed", bed) == 0
    assert lines_of(tmp_path / "results/calls/a.vcf.gz") == lines_of(vcf) != []
    assert lines_of(tmp_path / "results/methylation/a.cpg.bed.gz") == lines_of(bed)

    configure(tmp_path, reads, reference, qc={"methylated_control": "bacteriophage_lambda_CpG"})
    assert "rule call:" in run(tmp_path, "--dry-run")[1]  # with the control's rate
    configure(tmp_path, reads, reference, outputs={"formats": ["bismark"]})
    status, plan = run(tmp_path, "--dry-run")
    assert ["rule reformat:" in plan, "rule call:" in plan, "results are" in plan] == [1, 0, 0]
    assert "localrule reformat:" in run(tmp_path, "--verbose", "results/formats/a.bismark.cov.gz")[1]
    _, listing = run(tmp_path, "--list-rules")
    assert ["reformat" in listing, "results are" in listing] == [True, False]


def test_a_failed_job_is_named_with_its_cause_and_its_log(demo, tmp_path):
    (tmp_path / "my.model").write_text("not a model")
    configure(tmp_path, demo / "patient.bam", demo / "reference.fa", model="my.model")
    status, said = run(tmp_path)
    cause, job, end = [line for line in said.splitlines() if "error" in line.lower()]
    assert status == 1
    assert "my.model: damaged" in cause
    assert job == f"tapwood: error: call a failed; see {tmp_path}/logs/call/a.log"
    assert f"not complete; Snakemake's full output is in {tmp_path}/.snakemake/log/" in end


def test_ctrl_c_is_named_at_the_end_and_a_folder_without_its_option_a_hint(demo, tmp_path):
    configure(tmp_path, demo / "patient.bam", demo / "reference.fa")
    command = [sys.executable, "-m", "tapwood", "run", "-d", tmp_path]
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    ) as started:
        while started.poll() is None and not (tmp_path / "logs/profile/a.log").exists():
            time.sleep(0.01)
        os.killpg(started.pid, signal.SIGINT)
        said = started.communicate()[1]
    assert said.splitlines()[-1] == "tapwood: warning: the run was interrupted; the same command takes it up again"
    assert started.returncode == 130
    assert "write --directory before it" in run(demo, tmp_path)[1]
