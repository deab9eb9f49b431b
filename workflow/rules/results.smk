# What the rules of QC, of the further formats, of fragments and of the cohort share.

import snakemake

from tapwood.output.settings import BIGWIG, CPG, CX, FORMATS

MULTIQC_PARTS = "stats", "status", "reads", "m_bias", "beta", "depth", "fragment_length"
MULTIQC = [
    *expand("results/multiqc/tapwood_{part}_mqc.json", part=MULTIQC_PARTS),
    "results/multiqc/tapwood_mqc_versions.yml",
]
COMPARISON, COHORT_VCF = "results/work/comparison.json", "results/cohort/cohort.vcf.gz"
RELATEDNESS = "results/cohort/relatedness.tsv"
REGION_SUMS = "results/work/{sample}/sums/{regions}.npy"
CONTEXT_SUMS = "results/work/{sample}/sums/{context}/{regions}.npy"
CONTEXT_BIGWIG = "results/formats/{context}/{sample}.bw"
FORMATTED = "results/formats/{sample}.{suffix}"
CYTOSINES = FORMATTED.replace("{suffix}", FORMATS[CX])
ALL_QC = of_finished("results/qc/{sample}.json")
EVALUATED = [name for name in FINISHED if RUN.samples[name].has_truth]

# The files that are made of fragments, by their config keys, each with its index's suffix.
FRAGMENT_PLACES = {
    "haplotype_bed": ("results/haplotypes/{sample}.cpg.bed.gz", INDEX),
    "asm": ("results/haplotypes/{sample}.asm.bed.gz", INDEX),
    "bam": ("results/fragments/{sample}.bam", INDEX.replace("tbi", "bai")),
    "pat": ("results/fragments/{sample}.pat.gz", ".csi"),
    "per_read": ("results/fragments/{sample}.bed.gz", INDEX),
}
STRONGEST = "results/work/{sample}/strongest.json"
FRAGMENT_FILES = [path for key, (path, _) in FRAGMENT_PLACES.items() if getattr(RUN.outputs, key)]
GIVEN = if_asked(RUN.calling.sites, "results/work/sites.alleles")


def sample_outputs(places):
    """A rule's outputs, from each file's key, whether it is wanted, its path, and its index's suffix if it has one."""
    files = {key: if_asked(wanted, path) for key, wanted, path, _ in places}
    return files | {f"{key}_index": if_asked(wanted, path + index) for key, wanted, path, index in places if index}


def file_options(outputs):
    """The words that name those outputs to a job."""
    return "".join(" --files %s {output.%s:q}" % (key, key) for key in outputs if not key.endswith("_index"))


# What can be written from stored evidence, and what only the reads hold.
CALL_OUTPUTS = sample_outputs(
    [
        ("vcf", True, CALLS, INDEX),
        ("bed", True, METHYLATION, INDEX),
        ("tallies", True, TALLIES, None),
        ("fingerprint", True, FINGERPRINT, None),
        ("gvcf", RUN.outputs.gvcf, GVCF, INDEX),
        ("callable", RUN.outputs.callable_depth, CALLABLE, INDEX),
        (CX, CX in RUN.outputs.formats, CYTOSINES, INDEX),
    ]
)
FRAGMENT_OUTPUTS = sample_outputs(
    [
        *((key, getattr(RUN.outputs, key), path, index) for key, (path, index) in FRAGMENT_PLACES.items()),
        ("strongest", RUN.outputs.asm, STRONGEST, None),
    ]
)
ONE_JOB_OUTPUTS = CALL_OUTPUTS | FRAGMENT_OUTPUTS
ONE_JOB_OUTPUTS |= sample_outputs([("top_features", RUN.outputs.top_features, TOP_FEATURES, INDEX)])
CALL_COMMAND = (
    "{params.job:q} call --log={log:q} --sample={wildcards.sample:q} --reads {input.reads:q}"
    " --reference={input.reference:q} --profile={input.profile:q} --model={input.model:q} --given {input.given:q}"
    " --phase {input.phase:q}"
    " --regions={params.regions:q} --parse={params.parse:q} --chemistry={params.chemistry:q}"
    " --calling={params.calling:q} --outputs={params.outputs:q} --device={params.device} --threads={threads}"
    " --gpu-memory={params.gpu_memory}"
)


def output_settings(*names):
    """The settings of the outputs that a job needs. The others must not make it run again."""
    return as_json({name: getattr(RUN.outputs, name) for name in ("asm_q", "pat_reference", "per_read", *names)})


def optional_evidence(wildcards):
    """The large products that are stored only if an output needs them."""
    wanted = {
        "fragment_ids": RUN.calling.phase or phased_vcf_of(wildcards.sample),
        "reference_runs": RUN.outputs.gvcf,
        "cytosine_counts": CX in RUN.outputs.formats,
        "given_calls": RUN.calling.sites,
    }
    return json.dumps([name for name in wanted if wanted[name] and wildcards.depth == "full"])


def ploidy_settings(wildcards):
    ploidy = {"sex": RUN.samples[wildcards.sample].sex, "haploid": RUN.calling.haploid}
    return json.dumps(ploidy if GIVEN else {})


def qc_results():
    return if_asked(FINISHED, [*ALL_QC, "results/report.html", *MULTIQC])


def sample_results():
    wanted = [path for path in ONE_JOB_OUTPUTS.values() if path and not path.startswith("results/work/")]
    return [result for path in wanted for result in of_finished(path)]


def format_results():
    return [
        *(FORMATTED.format(sample=name, suffix=FORMATS[kind]) for name in FINISHED for kind in RUN.outputs.formats),
        *expand(CONTEXT_BIGWIG, sample=FINISHED, context=if_asked(BIGWIG in RUN.outputs.formats, RUN.outputs.contexts)),
    ]


def cohort_results():
    tables = [*if_asked(RUN.outputs.matrices, [""]), *(f"regions/{name}." for name in RUN.outputs.regions)]
    tables += [f"{context}/{table}" for context in RUN.outputs.contexts for table in tables]
    phenotypes = if_asked(RUN.outputs.qtl, ["cpgs", *(f"regions/{name}" for name in RUN.outputs.regions)])
    of_methylation = [
        *(f"results/cohort/{table}{counts}.tsv.gz" for table in tables for counts in ("methylated", "coverage")),
        *(f"results/cohort/qtl/{name}.tensorqtl.bed.gz" for name in phenotypes),
        *if_asked(len(RUN.samples) > 1, [RELATEDNESS]),
    ]
    return if_asked(FINISHED, of_methylation) + if_asked(RUN.outputs.cohort_vcf, [COHORT_VCF])


def phenotype_files(name):
    return sample_outputs(
        [(tool, True, f"results/cohort/qtl/{name}.{tool}.bed.gz", INDEX) for tool in ("tensorqtl", "qtltools")]
    )


def context_name(wildcards):
    return wildcards.get("context", CPG)


def summed_regions(wildcards):
    return local(RUN.outputs.regions[wildcards.regions])


def run_facts(wildcards, input):
    groups = {name: RUN.samples[name].group for name in FINISHED}
    facts = {"reference": RUN.reference, "settings": RUN.described(), "groups": groups}
    facts |= {"families": list(map(str, input.families)), "pedigree_warnings": RUN.pedigree.warnings}
    facts |= {"tumours": list(map(str, input.tumours))}
    return json.dumps(facts | {"unfinished": UNFINISHED, "snakemake": snakemake.__version__})


def cohort_profiles(wildcards):
    masks = {name: (RUN.parse_of(name).mask_ot, RUN.parse_of(name).mask_ob) for name in RUN.samples}
    return [f"results/work/{name}/profile.json" for name in COHORT_SAMPLES if COHORT in masks[name]]


def evaluations_by_sample(wildcards, input):
    return json.dumps(dict(zip(EVALUATED, map(str, input.evaluations), strict=True)))


def strongest_by_sample(wildcards, input):
    return json.dumps(dict(zip(FINISHED, map(str, input.strongest))))


def format_name(wildcards):
    return next(name for name, suffix in FORMATS.items() if suffix == wildcards.get("suffix", FORMATS[BIGWIG]))


def cohort_memory(wildcards, threads, attempt):
    """In MB. Each sample holds a few blocks of its file, or a row of a table."""
    return streaming_memory(wildcards, threads, attempt) + attempt * 2 * len(RUN.samples)


def cohort_minutes(a_sample):
    return lambda wildcards, attempt: int(attempt * (10 + a_sample * len(RUN.samples)))
