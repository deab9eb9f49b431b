"""Generate a small data set in demo/, run the workflow on it, and print the F1. Arguments go to Snakemake."""

import json
import subprocess
import sys
from pathlib import Path

from tapwood.cli.reporting import reporting
from tapwood.device import choose_device
from tapwood.simulate.demo import write_demo
from tapwood.threads import usable_cores

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "demo"
SHEET = """\
sample\treads\ttruth\tconfident
control\tdata/control.bam\tdata/control.truth.vcf.gz\tdata/control.confident.bed
patient\tdata/patient.bam\t\t
"""


def main(snakemake_arguments: list[str]) -> None:
    sheet = FOLDER / "config" / "samples.tsv"
    if not sheet.exists():
        print("Generating two samples in demo/data", flush=True)
        write_demo(FOLDER / "data", threads=usable_cores())
        sheet.parent.mkdir(exist_ok=True)
        sheet.write_text(SHEET)
    # The demo runs on this machine, so the device can be settled now, which spares conda the GPU's packages.
    device = choose_device("auto")
    config = f"samples: config/samples.tsv\nreference: data/reference.fa\ndevice: {device}\nshards: 2\n"
    (FOLDER / "config" / "config.yaml").write_text(config)

    print(f"Running the workflow on the {device.upper()}", flush=True)
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile"), "--directory", str(FOLDER)]
    options = ["--cores", str(usable_cores()), "--quiet", "rules", "host", "--rerun-incomplete"]
    status = subprocess.run([*snakemake, *options, *snakemake_arguments], check=False).returncode
    evaluation = FOLDER / "results" / "evaluation" / "control.json"
    if status or not evaluation.exists():
        sys.exit(status)

    counts = json.loads(evaluation.read_text())["snv"]["genotype"]
    print(
        f"\nGenotype-aware SNV F1 of the control: {counts['f1']:.4f} ({counts['tp']} right, {counts['fp']} false, "
        f"{counts['fn']} missed), on simulated reads, in regions that training did not see.\n\n"
        "Results are in demo/results:\n"
        "  calls/{control,patient}.vcf.gz            variants\n"
        "  methylation/{control,patient}.cpg.bed.gz  CpG methylation\n"
        "  evaluation/control.json                   precision, recall and F1\n"
        "  model/model.tapwood                       the three forests"
    )


if __name__ == "__main__":
    with reporting():
        main(sys.argv[1:])
