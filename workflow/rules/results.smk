# What the rules of QC, of the further formats, of fragments and of the cohort share.

import snakemake

from tapwood.output.settings import BIGWIG, CX, FORMATS

MULTIQC_PARTS = "stats", "status", "reads", "m_bias", "beta", "depth", "fragment_length"
MULTIQC = [
    *expand("results/multiqc/tapwood_{part}_mqc.json", part=MULTIQC_PARTS),
    "results/multiqc/tapwood_mqc_versions.yml",
]
COMPARISON, COHORT_VCF = "results/work/comparison.json", "results/cohort/cohort.vcf.gz"
RELATEDNESS = "results/cohort/relatedness.tsv"
REGION_SUMS = "results/work/{sample}/sums/{regions}.npy"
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
FRAGMENT_OUTPUTS = {"strongest": if_asked(RUN.outputs.asm, STRONGEST)} | {
    key + kind: if_asked(path in FRAGMENT_FILES, path + suffix)
    for key, (path, index) in FRAGMENT_PLACES.items()
    for kind, suffix in (("", ""), ("_index", index))
}
FRAGMENT_OPTIONS = " --asm-q={params.asm_q} --pat-reference {input.pat_reference:q}" + "".join(
    " --%s {output.%s:q}" % (key.replace("_", "-"), key) for key in (*FRAGMENT_PLACES, "strongest")
)


def qc_results():
    return [*ALL_QC, "results/report.html", *MULTIQC]


def format_results():
    return [
        *(FORMATTED.format(sample=name, suffix=FORMATS[kind]) for name in FINISHED for kind in RUN.outputs.formats),
        *(path.format(sample=name) for name in FINISHED for path in FRAGMENT_FILES),
        *if_asked(RUN.outputs.callable_depth, of_finished(CALLABLE)),
    ]


def cohort_results():
    tables = [*if_asked(RUN.outputs.matrices, [""]), *(f"regions/{name}." for name in RUN.outputs.regions)]
    return [
        *(f"results/cohort/{table}{counts}.tsv.gz" for table in tables for counts in ("methylated", "coverage")),
        *if_asked(len(RUN.samples) > 1, [RELATEDNESS]),
        *if_asked(RUN.outputs.cohort_vcf, [COHORT_VCF]),
    ]


def summed_regions(wildcards):
    return local(RUN.outputs.regions[wildcards.regions])


def run_facts(wildcards):
    groups = {name: RUN.samples[name].group for name in FINISHED}
    facts = {"reference": RUN.reference, "settings": RUN.described(), "groups": groups}
    return json.dumps(facts | {"unfinished": UNFINISHED, "snakemake": snakemake.__version__})


def cohort_profiles(wildcards):
    masks = {name: (RUN.parse_of(name).mask_ot, RUN.parse_of(name).mask_ob) for name in RUN.samples}
    return [f"results/work/{name}/profile.json" for name in FINISHED if COHORT in masks[name]]


def evaluations_by_sample(wildcards, input):
    return json.dumps(dict(zip(EVALUATED, map(str, input.evaluations), strict=True)))


def strongest_by_sample(wildcards, input):
    return json.dumps(dict(zip(FINISHED, map(str, input.strongest))))


def format_name(wildcards):
    return next(name for name, suffix in FORMATS.items() if suffix == wildcards.suffix)


def cohort_memory(wildcards, threads, attempt):
    """In MB. Each sample holds a few blocks of its file, or a row of a table."""
    return streaming_memory(wildcards, threads, attempt) + attempt * 2 * len(RUN.samples)


def cohort_minutes(a_sample):
    return lambda wildcards, attempt: int(attempt * (10 + a_sample * len(RUN.samples)))
