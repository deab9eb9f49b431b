"""The settings that say which alleles pass, where the sample is haploid, and which records the VCF holds."""

from dataclasses import dataclass

from tapwood.runtime.setting import setting

SEXES = ("unknown", "female", "male")
PARENTS = "father", "mother"
"""A child's haplotypes 1 and 2 come from these."""
PARENT_SEXES = dict(zip(PARENTS, ("male", "female"), strict=True))


@dataclass(frozen=True)
class CallSettings:
    ml: float = setting(
        0.5, "The probability at which an allele passes.", "--ml", minimum=0, maximum=1, may_be_bare=True
    )
    variants_only: bool = setting(
        False, "Leave CpGs without a variant out of the VCF.", "--variants-only", config_default=True
    )
    cpgs_only: bool = setting(False, "Leave variants outside CpGs out of the VCF.", "-c --cpgs-only")
    no_indels: bool = setting(
        False, "Write only SNVs. They are still called with the indels around them.", "--no-indels"
    )
    all_candidates: bool = setting(False, "Add rejected candidates to the VCF.", "--all", key="all")
    sex: str = setting("unknown", "A male's X and Y are haploid.", "--sex", choices=SEXES, key=None)
    haploid: tuple[str, ...] = setting((), "Call this contig as haploid.", "--haploid", metavar="CONTIG")
    sites: str | None = setting(
        None, "Genotype this file's SNVs and indels too, whatever the reads say.", "--sites", metavar="VCF"
    )
    phase: bool = setting(False, "Phase the heterozygous variants. Outputs that name haplotypes imply it.", "--phase")
    phased_vcf: str | None = setting(
        None, "Take the phase from this file, and join the reads' to it.", "--phased-vcf", metavar="VCF", key=None
    )
