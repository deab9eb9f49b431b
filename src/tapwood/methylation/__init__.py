"""Estimate each cytosine's methylation (β) on the chromosomes that, by the called genotypes, have the cytosine.

Read `cpgs` first, which corrects the pileup's counts at each CpG for the SNVs there. `realigned_cpgs` counts again on
the called haplotypes, where an indel or several SNVs make the pileup misleading. `reported` cuts the results to a
window, and `any_context` adds the cytosines outside CpGs for the cytosine report.
"""
