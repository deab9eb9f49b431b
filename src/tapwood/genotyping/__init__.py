"""Turn evidence and the forests' probabilities into genotypes, with their likelihoods and qualities.

Read `likelihoods` first, which weighs the fragments at each site of SNVs. `calls` genotypes those sites one by one, and
`haplotype_pairs` genotypes the alleles of each cluster together. `given` genotypes the alleles of a list without a
forest. `reference_confidence` grades the positions with no variant, and `blocks` joins those into a gVCF's blocks.
`ploidy` says where a sample is haploid, and `settings` holds the user's choices.
"""
