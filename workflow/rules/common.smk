import contextlib
import functools
import json
import logging
import re
import sys
from dataclasses import asdict
from pathlib import Path

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import bed_files
from tapwood.output.settings import OTHER_CONTEXTS
from tapwood.pipeline import inputs
from tapwood.pipeline.config import DEMO_FILES, DEMO_INDEXES, read_config
from tapwood.pipeline.schema import refuse_repeated_keys
from tapwood.pipeline.trained import TRAINED_MODEL
from tapwood.reads.settings import COHORT


@contextlib.contextmanager
def one_line():
    """Report a user's mistake without a traceback, which Snakemake adds to any exception."""
    try:
        yield
    except TapwoodError as error:
        sys.exit(f"tapwood: error: {error}")


def given(paths):
    """The user's files, which lie where the config says even in a module with a prefix."""
    return [local(str(path)) for path in paths]


def on_disk(path):
    """Where a path of the rules lies, which in a module is under its prefix."""
    return Path(PATH_MODIFIER.replace_prefix(path))


def is_link_to(link, path):
    """Once an index was built here it stays in use, so that indexing the file later reruns nothing."""
    return on_disk(link).is_symlink() and on_disk(link).resolve() == Path(path).resolve()


PATH_MODIFIER = workflow.modifier.path_modifier


# A job on a cluster's node reads the config again, and must not repeat the run's warnings.
for module in ("align.settings", "pipeline.pedigree", "pipeline.subjects"):
    logging.getLogger(f"tapwood.{module}").disabled = not workflow.is_main_process

with one_line():
    if not config:
        raise TapwoodError("there is no config/config.yaml here; write one with tapwood init, or give --configfile")
    for path in workflow.configfiles:
        refuse_repeated_keys(Path(path))
    RUN = read_config(config)

# With `auto`, only the job's own node can tell whether it has a GPU, so the job needs the GPU's packages.
DEVICE_ENV = f"../../envs/{RUN.compute.device.replace('auto', 'gpu')}.yaml"
MODEL = local(str(RUN.model)) if RUN.model else str(TRAINED_MODEL)
PAT_REFERENCE = local(RUN.outputs.pat_reference) if RUN.outputs.pat_reference else []
# The samples that take the chain of rules. The rule for one job takes the rest.
STAGED = "[^/]+" if len(RUN.staged) == len(RUN.samples) else "|".join(map(re.escape, RUN.staged)) or "(?!)"
SHARDS = range(RUN.workflow.shards)

LINKED_REFERENCE = str(Path("results/indexes", re.sub("[{}]", "", Path(RUN.reference).name)))
REFERENCE_IS_READY = RUN.is_demo or (
    inputs.reference_is_indexed(Path(RUN.reference)) and not is_link_to(LINKED_REFERENCE, RUN.reference)
)
REFERENCE = local(RUN.reference) if REFERENCE_IS_READY else LINKED_REFERENCE
# The name beside which the reference's index lies, if it has one yet.
INDEXED_REFERENCE = on_disk(LINKED_REFERENCE) if is_link_to(LINKED_REFERENCE, RUN.reference) else Path(RUN.reference)

CALLS, METHYLATION = "results/calls/{sample}.vcf.gz", "results/methylation/{sample}.cpg.bed.gz"
TOP_FEATURES = "results/calls/{sample}.features.tsv.gz"
CALLABLE, TALLIES = "results/callable/{sample}.bed.gz", "results/work/{sample}/tallies.json"
GVCF, FINGERPRINT = "results/calls/{sample}.g.vcf.gz", "results/work/{sample}/fingerprint.npz"
ALIGNER_INDEX = "results/aligner"
ALIGNED, ALIGNMENT = "results/alignments/{sample}.bam", "results/work/{sample}/alignment.json"
INDEX = inputs.index_suffix(
    INDEXED_REFERENCE,
    next((Path(path) for sample in RUN.samples.values() for path in sample.reads), None),
)


wildcard_constraints:
    sample="[^/]+",
    shard=r"\d+",
    regions="[^/]+",
    panel="cohort|families/[^/]+",
    context="|".join(OTHER_CONTEXTS),
    depth="full|thinned",


def all_results(wildcards):
    with one_line():
        RUN.require_files()
        if workflow.non_local_exec:
            RUN.require_plain_names()
        if inputs.reference_is_indexed(INDEXED_REFERENCE):  # else the job that builds the index checks them
            inputs.check_names(INDEXED_REFERENCE, RUN.named_regions(), RUN.named_contigs())
            if PAT_REFERENCE:
                inputs.check_same_build(INDEXED_REFERENCE, Path(PAT_REFERENCE))
    return [
        *sample_results(),
        *(f"results/evaluation/{name}.json" for name in EVALUATED),
        *qc_results(),
        *format_results(),
        *cohort_results(),
        *family_results(),
        *somatic_results(),
    ]


def intermediate(paths):
    """Files from which a new model or threshold starts."""
    return paths if RUN.workflow.keep_evidence else temp(paths)


def all_shards(pattern):
    """Parsing is most of the work. A later stage takes all of a sample's shards, and so queues only once."""
    return expand(pattern, shard=SHARDS, allow_missing=True)


def if_asked(wanted, path):
    return path if wanted else []


def features_group(wildcards):
    """A sample's features and scores share a place in the queue, unless training must come between them."""
    trains = RUN.model is None and RUN.samples[wildcards.sample].train
    return None if trains else "device"


def as_json(value):
    """A parameter that reaches its job as JSON. It is a function, so that Snakemake sees no wildcards in it."""
    text = json.dumps(value, default=asdict)
    return lambda wildcards: text


@functools.cache
def indexed_reads(name):
    """A sample's files, or for each that has no index, a link with one beside it; and the BAM of its lanes."""
    found = []
    for number, path in enumerate(map(Path, RUN.samples[name].reads)):
        link = f"results/indexes/{name}/{number}.{inputs.format_of(path)}"
        is_ready = RUN.is_demo or (inputs.reads_are_indexed(path) and not is_link_to(link, path))
        found.append(local(RUN.samples[name].reads[number]) if is_ready else link)
    return found + [ALIGNED.format(sample=name)] * bool(RUN.samples[name].lanes)


def lane_files(wildcards):
    return given([path for row in RUN.samples[wildcards.sample].lanes for path in row.files])


def has_fastq(wildcards):
    return any(row.is_fastq for row in RUN.samples[wildcards.sample].lanes)


def lane_index(wildcards):
    return if_asked(has_fastq(wildcards), ALIGNER_INDEX)


def alignment_figures(wildcards):
    return if_asked(RUN.samples[wildcards.sample].lanes, ALIGNMENT.format(sample=wildcards.sample))


def sample_reads(wildcards):
    sample = RUN.samples[wildcards.sample]
    if sample.convert:
        return [f"results/converted/{sample.name}/{number}.bam" for number in range(len(indexed_reads(sample.name)))]
    return indexed_reads(sample.name)


def reads_to_index(wildcards):
    return local(RUN.samples[wildcards.sample].reads[int(wildcards.number)])


def reads_to_convert(wildcards):
    return indexed_reads(wildcards.sample)[int(wildcards.number)]


def sample_truth(wildcards):
    sample = RUN.samples[wildcards.sample]
    if sample.giab:
        return {"truth": f"results/truth/{sample.giab}.vcf.gz", "confident": f"results/truth/{sample.giab}.bed"}
    return {"truth": local(sample.truth), "confident": local(sample.confident)}


def sample_regions(wildcards):
    return json.dumps(RUN.regions_of(wildcards.sample))


def region_files(wildcards):
    return given(bed_files(RUN.regions_of(wildcards.sample)))


@functools.cache
def parse_settings_of(name):
    return json.dumps(asdict(RUN.parse_of(name)))


def parse_settings(wildcards):
    return parse_settings_of(wildcards.sample)


def sample_chemistry(wildcards):
    return json.dumps(asdict(RUN.chemistry_of(wildcards.sample)))


def settled_profile(wildcards):
    """The profile that holds the sample's masks."""
    settings = RUN.parse_of(wildcards.sample)
    kind = ".cohort" if COHORT in (settings.mask_ot, settings.mask_ob) else ""
    return f"results/work/{wildcards.sample}/profile{kind}.json"


def call_settings(wildcards):
    phased = phased_vcf_of(wildcards.sample)
    own = {"sex": RUN.samples[wildcards.sample].sex, "phase": RUN.calling.phase or bool(phased), "phased_vcf": phased}
    return json.dumps(vars(RUN.calling) | own)


def depths_to_thin_to(wildcards):
    return json.dumps(RUN.training.depths if wildcards.depth == "thinned" else [])


def training_features(wildcards):
    depths = ["full", "thinned"] if RUN.training.depths else ["full"]
    return [f"results/work/{wildcards.sample}/{wildcards.shard}.{depth}.features" for depth in depths]


def training_examples(wildcards):
    return [f"results/work/{name}/{shard}.examples" for name in RUN.controls for shard in SHARDS]
