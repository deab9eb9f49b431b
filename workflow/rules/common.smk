import json
import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.settings.types import DeploymentMethod

# The rules, and this file, run the package that lies beside the workflow, whatever else is installed.
ROOT = Path(str(workflow.current_basedir)).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))

from tapwood.errors import TapwoodError
from tapwood.pipeline.config import read_config

try:
    RUN = read_config(config, ROOT / "workflow" / "schemas")
except TapwoodError as error:
    raise WorkflowError(str(error)) from None

IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
JOB = ["python" if IN_CONDA else sys.executable, "-I", str(ROOT / "scripts" / "run_job.py")]

# With `auto`, only the job's own node can tell whether it has a card, so the job needs the GPU's packages.
DEVICE_ENV = "../../envs/cpu.yaml" if RUN.device == "cpu" else "../../envs/gpu.yaml"
GPUS = int(RUN.device == "gpu")
MODEL = str(RUN.model) if RUN.model else "results/model/model.tapwood"
SHARDS = range(RUN.shards)


wildcard_constraints:
    sample="[^/]+",
    shard=r"\d+",
    depth="full|thinned",


def all_results(wildcards):
    try:
        RUN.require_files()
    except TapwoodError as error:
        raise WorkflowError(str(error)) from None
    return [
        *(f"results/calls/{name}.vcf.gz" for name in RUN.samples),
        *(f"results/methylation/{name}.cpg.bed.gz" for name in RUN.samples),
        *(f"results/evaluation/{name}.json" for name, sample in RUN.samples.items() if sample.truth),
    ]


def as_json(value):
    """A parameter that reaches its job as JSON. It is a function, so that Snakemake sees no wildcards in it."""
    text = json.dumps(value, default=asdict)
    return lambda wildcards: text


def command_line(wildcards):
    """For the VCF header. The cores and the scheduler's options do not change the calls, so they are left out."""
    return shlex.join(["snakemake", *(word for path in workflow.configfiles for word in ("--configfile", str(path)))])


def sample_reads(wildcards):
    sample = RUN.samples[wildcards.sample]
    if sample.convert:
        return [f"results/converted/{sample.name}/{number}.bam" for number in range(len(sample.reads))]
    return sample.reads


def reads_to_convert(wildcards):
    return RUN.samples[wildcards.sample].reads[int(wildcards.number)]


def sample_truth(wildcards):
    sample = RUN.samples[wildcards.sample]
    return {"truth": sample.truth, "confident": sample.confident}


def call_settings(wildcards):
    return json.dumps(asdict(RUN.calling) | {"sex": RUN.samples[wildcards.sample].sex})


def depths_to_thin_to(wildcards):
    return json.dumps(RUN.training.depths if wildcards.depth == "thinned" else [])


def training_features(wildcards):
    depths = ["full", "thinned"] if RUN.training.depths else ["full"]
    return [f"results/work/{wildcards.sample}/{wildcards.shard}.{depth}.features" for depth in depths]


def training_examples(wildcards):
    return [f"results/work/{name}/{shard}.examples" for name in RUN.controls for shard in SHARDS]
