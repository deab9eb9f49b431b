# What the rules of tumours and plasma need to know of a sample's subject.
from types import SimpleNamespace

from tapwood.model.starter import STARTER_MODEL

SOMATIC_VCF, SOMATIC_FIGURES = "results/somatic/{sample}.vcf.gz", "results/somatic/{sample}.json"
MUTATIONS = "results/work/{sample}/mutations.alleles"
SOMATIC_MODEL = local(RUN.workflow.somatic_model or str(STARTER_MODEL))
SOMATIC_OUTPUTS = sample_outputs(
    [
        ("vcf", True, SOMATIC_VCF, INDEX),
        ("segments", True, "results/somatic/{sample}.segments.bed.gz", INDEX),
        ("molecules", True, "results/somatic/{sample}.molecules.bed.gz", INDEX),
        ("json", True, SOMATIC_FIGURES, None),
    ]
)
# A sample whose normal or tumour did not finish is not called without it.
SOMATIC = [name for name in FINISHED if name in RUN.matches and UNFINISHED.keys().isdisjoint(RUN.matches[name])]


def somatic_results():
    return [SOMATIC_FIGURES.replace("{sample}", name) for name in SOMATIC]


def mutations_vcf(wildcards):
    own = RUN.samples[wildcards.sample].mutations
    return local(own) if own else SOMATIC_VCF.format(sample=RUN.matches[wildcards.sample].tumour)


def known_mutations(wildcards):
    has_some = RUN.samples[wildcards.sample].mutations or RUN.matches[wildcards.sample].tumour
    return if_asked(has_some, MUTATIONS.format(sample=wildcards.sample))


def normal_name(wildcards):
    return json.dumps(list(filter(None, [RUN.matches[wildcards.sample].normal])))


def of_normal(function, otherwise="{}"):
    """What a function of wildcards gives for a sample's normal."""

    def own(wildcards):
        name = RUN.matches[wildcards.sample].normal
        return function(SimpleNamespace(sample=name)) if name else otherwise

    return own


def somatic_settings(wildcards):
    return json.dumps({name: getattr(RUN.calling, name) for name in ("ml", "haploid", "all_candidates")})


def somatic_memory(wildcards, threads, attempt):
    """In MB. The job holds each of the tumour's alleles, which in a human genome are about five million."""
    return device_memory(wildcards, threads, attempt) + attempt * 3000
