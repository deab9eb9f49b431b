"""A tumour, its normal and a plasma sample through the workflow."""

import json
import subprocess
import sys

import pytest
from builders import write_bam
from panels import records_of
from patients import Patient

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow


def test_plasma_is_monitored_at_the_mutations_of_its_subjects_tumour(tmp_path):
    patient = Patient()
    _, _, fasta = patient.write(tmp_path)
    own = patient.cells.reads(depth=8)
    for read in own:
        read.name += "t"
    write_bam(tmp_path / "plasma.bam", {"chr1": patient.bases}, own + patient.germline.reads(depth=72))
    (tmp_path / "s.csv").write_text(
        "sample,reads,subject,kind\nblood,normal.bam,a,\n&$1$,tumour.bam,a,Tumor\nday 0,plasma.bam,a,plasma\n"
    )
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(
        json.dumps({"samples": "s.csv", "reference": str(fasta), "device": "cpu"})
    )
    done = subprocess.run([sys.executable, "-m", "tapwood", "run", "-d", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    records = records_of(tmp_path / "results/somatic/&$1$.vcf.gz")
    assert records.keys() == patient.somatic.keys()
    assert list(records[min(records)].samples) == ["&$1$", "blood"]
    low, high = json.loads((tmp_path / "results/somatic/day 0.json").read_text())["tumour_fraction"]["interval"]
    assert 0.04 < low < 0.1 < high < 0.2
    page = (tmp_path / "results/report.html").read_text()
    assert page.count(">Spectrum<") == page.count(">Copy number<") == 2
    assert "check for a swap" not in page
