"""Combine the results of a cohort's samples, or of a family's.

`union.py` lists the alleles that any sample calls, and `observed.py` observes each sample at all of them. From those
observations `genotypes.py` calls the samples together, and `joint_vcf.py` writes the VCF. `inheritance.py` applies
Mendel's laws to a child and its parents, and `family.py` writes what follows from them. `matrices.py`,
`region_matrices.py` and `qtl.py` write methylation by CpG and by region. `panel.py` loads the samples' fingerprints,
from which `relatedness.py` compares genotypes and `likeness.py` methylation.
"""
