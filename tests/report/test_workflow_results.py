import collections
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import lines_of, tapwood
from epigenomes import contents, phased_of
from libraries import rows_of

from tapwood.genome.reference import Reference
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

pytest.importorskip("snakemake")


def run_workflow(folder, config, *targets):
    (folder / "run.json").write_text(json.dumps(config))
    snakemake = [sys.executable, "-m", "snakemake", "-s", Path(__file__).parents[2] / "Snakefile"]
    command = [*snakemake, *targets, "--configfile", "run.json", "--cores", "2"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_cohort_shares_its_masks_and_gets_the_qc_of_the_command(demo, tmp_path):
    reference, settings = demo / "reference.fa", SimulationSettings(depth=15, m_bias=10)
    simulate_sample(Reference(reference), demo / "control.truth.vcf.gz", tmp_path / "wide.bam", settings=settings)
    (tmp_path / "samples.tsv").write_text(f"sample\treads\npatient\t{demo / 'patient.bam'}\nwide\twide.bam\n")
    config = {
        "samples": "samples.tsv",
        "reference": str(reference),
        "regions": ["demo1:1001-9000", "demo3:1-5000"],
        "device": "cpu",
        "one_job": True,
        "shards": 1,
        "reads": {"nOT": "cohort", "nOB": "auto"},
        "qc": {"methylated_control": "demo3"},
        "outputs": {"formats": ["merged"], "callable_depth": 1, "matrices": True, "contexts": ["chh"]},
    }
    names = "qc/patient.json", "formats/patient.merged.bed.gz", "callable/patient.bed.gz", "cohort/coverage.tsv.gz"
    names += "formats/patient.CX_report.txt.gz", "cohort/CHH/methylated.tsv.gz"
    run_workflow(tmp_path, config, *(f"results/{name}" for name in names))
    qc, merged, deep, coverage, report, chh = (tmp_path / "results" / name for name in names)

    found = json.loads(qc.read_text())
    used, needed = found["masks"]["used"], found["masks"]["needed"]
    assert used["OT"][2] > 12 > needed["OT"][2]
    assert used["OB"] == needed["OB"]
    options = ["--nOT", ",".join(map(str, used["OT"])), "--nOB", "auto", "-l", " ".join(config["regions"])]
    options += ["--methylated-control", "demo3", "--json", tmp_path / "qc.json"]
    assert tapwood("qc", demo / "patient.bam", "-r", reference, *options) == 0
    expected = json.loads((tmp_path / "qc.json").read_text())
    assert tapwood("qc", demo / "patient.bam", "-r", reference, "--nOT", "auto", *options[2:]) == 0
    with_own_masks = json.loads((tmp_path / "qc.json").read_text())
    assert found == expected | {key: value for key, value in with_own_masks.items() if key.startswith("conversion_")}

    assert lines_of(deep)[0] == "demo1\t1000\t9000"
    cpgs, matrix = pd.read_csv(merged, sep="\t"), pd.read_csv(coverage, sep="\t", index_col="pos")
    cpgs = cpgs[cpgs["#chr"] == "demo1"].dropna()
    assert set(matrix.chr) == {"demo1"}
    assert matrix.patient[cpgs.start + 1].tolist() == (cpgs.mod_corrected + cpgs.unmod_corrected).tolist()
    assert (matrix.patient[matrix.cpg == "NEW"] == 0).any()
    reported = [(int(row[1]), row[2], int(row[3])) for row in rows_of(report) if (row[0], row[5]) == ("demo1", "CHH")]
    assert len(reported) > 1000
    assert set(reported) <= {(int(row[1]), row[2], int(row[3])) for row in rows_of(chh)[1:]}


@pytest.mark.parametrize("one_job", [True, False])
@pytest.mark.slow
def test_haplotypes_and_fragments_are_the_commands_and_reach_the_report(two_epigenomes, tmp_path, one_job):
    _, bam, fasta, expected = two_epigenomes
    (tmp_path / "samples.tsv").write_text(f"sample\treads\na <b\t{bam}\n")
    config = {"samples": "samples.tsv", "reference": str(fasta), "device": "cpu", "one_job": one_job, "shards": 2}
    config["outputs"] = dict.fromkeys(["haplotype_bed", "asm", "bam", "pat", "per_read"], True)
    config["calling"] = {"variants_only": False}
    run_workflow(tmp_path, config)
    places = {
        "a.vcf.gz": "calls/{}.vcf.gz",
        "a.bed.gz": "methylation/{}.cpg.bed.gz",
        "haplotypes.bed.gz": "haplotypes/{}.cpg.bed.gz",
        "asm.bed.gz": "haplotypes/{}.asm.bed.gz",
        "a.bam": "fragments/{}.bam",
        "a.pat.gz": "fragments/{}.pat.gz",
        "reads.bed.gz": "fragments/{}.bed.gz",
    }
    for name, place in places.items():
        (tmp_path / name).symlink_to(tmp_path / "results" / place.format("a <b"))
    assert contents(tmp_path) == contents(expected)

    phasing = json.loads((tmp_path / "results/qc/a <b.json").read_text())["phasing"]
    sizes = collections.Counter(each.phase_set for each in phased_of(expected).values())
    linked = [size for size in sizes.values() if size > 1]
    assert (phasing["sets"], phasing["linked"]) == (len(linked), sum(linked))
    assert phasing["tagged_fragments"] == sum(row[11] != "." for row in rows_of(expected / "reads.bed.gz"))
    strongest = min(rows_of(expected / "asm.bed.gz"), key=lambda row: float(row[9]))
    section = (tmp_path / "results/report.html").read_text().split('id="haplotypes"')[1].split("</section>")[0]
    assert f"chr1:{int(strongest[1]) + 1}-{strongest[2]}" in section
    assert "<svg" in section
    assert "a <b" not in section
