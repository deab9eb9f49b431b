# What the rules of QC and of the further formats share.

from tapwood.output.settings import CX, FORMATS

MULTIQC = expand("results/multiqc/tapwood_{part}_mqc.json", part=["stats", "reads", "m_bias", "beta", "depth"])
FORMATTED = "results/formats/{sample}.{suffix}"
CYTOSINES = FORMATTED.replace("{suffix}", FORMATS[CX])
ALL_QC = [f"results/qc/{name}.json" for name in RUN.samples]
EVALUATED = [name for name, sample in RUN.samples.items() if sample.has_truth]


def qc_results():
    return [*ALL_QC, "results/report.html", *MULTIQC]


def format_results():
    return [
        *(FORMATTED.format(sample=name, suffix=FORMATS[kind]) for name in RUN.samples for kind in RUN.outputs.formats),
        *(CALLABLE.format(sample=name) for name in RUN.samples if RUN.outputs.callable_depth),
        *(f"results/cohort/{name}.tsv.gz" for name in ("methylated", "coverage") if RUN.outputs.matrices),
    ]


def cohort_profiles(wildcards):
    masks = {name: (RUN.parse_of(name).mask_ot, RUN.parse_of(name).mask_ob) for name in RUN.samples}
    return [f"results/work/{name}/profile.json" for name in RUN.samples if COHORT in masks[name]]


def evaluations_by_sample(wildcards, input):
    return json.dumps(dict(zip(EVALUATED, map(str, input.evaluations), strict=True)))


def format_name(wildcards):
    return next(name for name, suffix in FORMATS.items() if suffix == wildcards.suffix)


def matrix_memory(wildcards, threads, attempt):
    """In MB. Each sample holds a few blocks of its BED."""
    return streaming_memory(wildcards, threads, attempt) + attempt * len(RUN.samples)
