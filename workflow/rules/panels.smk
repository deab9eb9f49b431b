# A panel is a group of samples that are observed at each other's alleles: the cohort, or a child with its parents.

FAMILY_VCF, FAMILY_FIGURES = "results/families/{sample}.vcf.gz", "results/families/{sample}.json"
DE_NOVO = "results/families/de_novo/{sample}.vcf.gz"
UNION, OBSERVED = "results/work/panels/{panel}/union.alleles", "results/work/panels/{panel}/{sample}.observed"
CALLED, UNPHASED = "results/work/{sample}/called.alleles", "results/work/{sample}/unphased.vcf.gz"
PHASE = "results/work/{sample}/known.phase"
FAMILIES = RUN.pedigree.among(COHORT_SAMPLES)


def family_results():
    return [FAMILY_FIGURES.replace("{sample}", child) for child in FAMILIES]


def phased_vcf_of(name):
    return RUN.samples[name].phased_vcf or (FAMILY_VCF.format(sample=name) if name in FAMILIES else None)


def phased_vcf(wildcards):
    own = RUN.samples[wildcards.sample].phased_vcf
    return local(own) if own else FAMILY_VCF.format(sample=wildcards.sample)


def known_phase(wildcards):
    return if_asked(phased_vcf_of(wildcards.sample), PHASE.format(sample=wildcards.sample))


def sample_names(wildcards):
    return json.dumps(list(filter(None, (wildcards.sample, RUN.samples[wildcards.sample].subject))))


def called_vcf(wildcards):
    """A child's final calls take their phase from its family, so the family's alleles must come from earlier ones."""
    sample = RUN.samples[wildcards.sample]
    if sample.called_vcf:
        return local(sample.called_vcf)
    return (UNPHASED if sample.name in FAMILIES and not sample.phased_vcf else CALLS).format(sample=sample.name)


def plain_call_settings(wildcards):
    """The settings that decide which alleles pass. The others must not make a sample be observed again.

    A parent is phased too, which helps to phase its child.
    """
    kept = {name: getattr(RUN.calling, name) for name in ("ml", "haploid")}
    is_parent = wildcards.get("panel", "cohort") not in ("cohort", f"families/{wildcards.sample}")
    return json.dumps(kept | {"sex": RUN.samples[wildcards.sample].sex, "phase": is_parent})


def unphased_settings(wildcards):
    kept = {name: getattr(RUN.calling, name) for name in ("cpgs_only", "no_indels")}
    return json.dumps(json.loads(plain_call_settings(wildcards)) | kept | {"variants_only": True})


def members_of(panel):
    child = panel.partition("/")[2]
    return [child, *FAMILIES[child].values()] if child else COHORT_SAMPLES


def panel_alleles(wildcards):
    return [CALLED.format(sample=name) for name in members_of(wildcards.panel)]


def panel_files(wildcards):
    """The union and the observations of a child's family, or else of the cohort."""
    panel = f"families/{wildcards.sample}" if wildcards.get("sample") else "cohort"
    observed = [OBSERVED.format(panel=panel, sample=name) for name in members_of(panel)]
    return {"union": UNION.format(panel=panel), "observed": observed}


def parent_names(wildcards):
    return json.dumps(FAMILIES[wildcards.sample])
