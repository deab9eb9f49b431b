"""Methylation on the chromosomes that, by the called genotypes, have the cytosine."""
