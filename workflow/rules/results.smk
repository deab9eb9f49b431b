# What the rules of QC, of the further formats and of fragments share.

from tapwood.output.settings import CX, FORMATS

MULTIQC = expand("results/multiqc/tapwood_{part}_mqc.json", part=["stats", "reads", "m_bias", "beta", "depth"])
FORMATTED = "results/formats/{sample}.{suffix}"
CYTOSINES = FORMATTED.replace("{suffix}", FORMATS[CX])
ALL_QC = [f"results/qc/{name}.json" for name in RUN.samples]
EVALUATED = [name for name, sample in RUN.samples.items() if sample.has_truth]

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
FRAGMENT_OPTIONS = " --asm-q={params.asm_q}" + "".join(
    " --%s {output.%s:q}" % (key.replace("_", "-"), key) for key in (*FRAGMENT_PLACES, "strongest")
)


def qc_results():
    return [*ALL_QC, "results/report.html", *MULTIQC]


def format_results():
    return [
        *(FORMATTED.format(sample=name, suffix=FORMATS[kind]) for name in RUN.samples for kind in RUN.outputs.formats),
        *(path.format(sample=name) for name in RUN.samples for path in FRAGMENT_FILES),
        *(CALLABLE.format(sample=name) for name in RUN.samples if RUN.outputs.callable_depth),
        *(f"results/cohort/{name}.tsv.gz" for name in ("methylated", "coverage") if RUN.outputs.matrices),
    ]


def cohort_profiles(wildcards):
    masks = {name: (RUN.parse_of(name).mask_ot, RUN.parse_of(name).mask_ob) for name in RUN.samples}
    return [f"results/work/{name}/profile.json" for name in RUN.samples if COHORT in masks[name]]


def evaluations_by_sample(wildcards, input):
    return json.dumps(dict(zip(EVALUATED, map(str, input.evaluations), strict=True)))


def strongest_by_sample(wildcards, input):
    return json.dumps(dict(zip(RUN.samples, map(str, input.strongest))))


def format_name(wildcards):
    return next(name for name, suffix in FORMATS.items() if suffix == wildcards.suffix)


def matrix_memory(wildcards, threads, attempt):
    """In MB. Each sample holds a few blocks of its BED."""
    return streaming_memory(wildcards, threads, attempt) + attempt * len(RUN.samples)
