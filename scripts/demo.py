"""Generate a small data set in demo/, run the workflow on it, and print the F1. Arguments go to Snakemake."""

import json
import sys
from pathlib import Path

from tapwood.cli.reporting import reporting
from tapwood.pipeline.launch import run_snakemake
from tapwood.runtime.device import choose_device
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.demo import write_demo

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "demo"
CONFIG = """\
samples: config/samples.tsv
reference: data/reference.fa
shards: 2
reads: {nOT: auto, nOB: auto}
"""
SHEET = """\
sample\tsubject\treads\tfastq_1\tfastq_2\ttruth\tconfident
control\tA\tdata/control.bam\t\t\tdata/control.truth.vcf.gz\tdata/control.confident.bed
patient\tB\tdata/patient.bam\t\t\t\t
repeat\tB\t\tdata/repeat_R1.fastq.gz\tdata/repeat_R2.fastq.gz\t\t
bisulfite\tB\tdata/bisulfite.bam\t\t\t\t
"""


def main(snakemake_arguments: list[str]) -> None:
    sheet = FOLDER / "config" / "samples.tsv"
    if not sheet.exists() or not (FOLDER / "data" / "bisulfite.bam.bai").exists():
        print("Generating four samples in demo/data", flush=True)
        write_demo(FOLDER / "data", threads=usable_cores())
        sheet.parent.mkdir(exist_ok=True)
        sheet.write_text(SHEET)
    # The demo runs on this machine, so the device can be settled now, which spares conda the GPU's packages.
    device = choose_device("auto")
    (FOLDER / "config" / "config.yaml").write_text(f"{CONFIG}device: {device}\n")

    print(
        f"Running the workflow on the {device.upper()}. The control trains the model, so it takes the chain of stages; "
        "the patient is called in one job; a repeat of the patient's TAPS library is first aligned from FASTQ; and a "
        "bisulfite library of the patient's is told from its reads.",
        flush=True,
    )
    status = run_snakemake(FOLDER, ["--cores", str(usable_cores()), *snakemake_arguments])
    evaluation = FOLDER / "results" / "evaluation" / "control.json"
    if status or not evaluation.exists():
        sys.exit(status)

    scores = json.loads(evaluation.read_text())
    print("\nThe control's simulated reads, in regions that training did not see:")
    for kind, name in (("snv", "SNV"), ("indel", "indel")):
        line = "  Genotype-aware {name} F1: {f1:.4f} ({tp} right, {fp} false, {fn} missed)"
        print(line.format(name=name, **scores[kind]["genotype"]))
    print(
        "\nResults are in demo/results:\n"
        "  report.html               QC and accuracy, for a browser\n"
        "  calls/*.vcf.gz            SNVs and indels\n"
        "  methylation/*.cpg.bed.gz  CpG methylation\n"
        "  alignments/repeat.bam     the reads that came as FASTQ\n"
        "  cohort/relatedness.tsv    which samples are one person\n"
        "  evaluation/control.json   precision, recall and F1\n"
        "  model/model.tapwood       the four forests"
    )


if __name__ == "__main__":
    with reporting():
        main(sys.argv[1:])
