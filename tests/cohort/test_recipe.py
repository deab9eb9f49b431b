"""The manual's recipe for DSS finds a planted region in the workflow's matrices."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from builders import tapwood
from epigenomes import PLANTED, Epigenomes

from tapwood.pipeline.jobs import cohort
from tapwood.qc.settings import SpikeIns


def test_dss_finds_the_planted_region_and_no_other(tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "packageVersion('DSS')"], capture_output=True).returncode
    ):
        pytest.skip("needs R with DSS")
    person, names = (
        Epigenomes.at_random(),
        [f"{group} {number}" for group in ("case", "control") for number in range(3)],
    )
    beds, folder = [tmp_path / f"{name}.bed.gz" for name in names], tmp_path / "results/cohort"
    for name, bed in zip(names, beds, strict=True):
        inside = 0.3 if name.startswith("case") else 0.7
        reads = person.reads(lambda _, at, inside=inside: inside if at in PLANTED else 0.7, depth=15)
        bam, fasta = person.write(tmp_path, reads)
        assert tapwood("call", bam, "-r", fasta, "--bed", bed) == 0
    cohort.matrices(beds, "CG", names, fasta, SpikeIns(), 1, folder / "methylated.tsv.gz", folder / "coverage.tsv.gz")
    (tmp_path / "samples.tsv").write_text("sample\tgroup\n" + "".join(f"{name}\t{name[:-2]}\n" for name in names))

    [recipe] = re.findall(
        r"```r\n(.*?)```", (Path(__file__).parents[2] / "docs/guides/build-a-cohort.md").read_text(), re.DOTALL
    )
    subprocess.run(["Rscript", "-"], input=recipe, text=True, cwd=tmp_path, check=True, capture_output=True)
    [region] = pd.read_csv(tmp_path / "regions.tsv", sep="\t").to_dict("records")
    assert [region["start"], region["end"]] == pytest.approx([PLANTED.start, PLANTED.stop], abs=250)
    assert region["diff.Methy"] == pytest.approx(-0.4, abs=0.06)
