"""Combine the results of a cohort's samples.

Start with `joint_vcf.py`, which merges the gVCFs into one VCF with the help of `gvcf_lines.py`. `matrices.py` and
`region_matrices.py` write methylation matrices by CpG and by region. `panel.py` loads the samples' fingerprints, from
which `relatedness.py` compares genotypes and `likeness.py` methylation.
"""
