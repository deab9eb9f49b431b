"""Phase heterozygous calls, assign each fragment to a haplotype, and measure each haplotype's methylation.

Read `heterozygotes` first, which finds the allele that each fragment supports at each call, and then `phase_sets`,
which joins the calls by those supports. `known_phase` joins those sets to a phased VCF's. `fragments` then builds whole
fragments from epireads, with the help of `fragment_cpgs` and `neighbours`. `haplotype_counts` sums their CpG calls by
haplotype, and `asm` tests for allele-specific methylation with the test in `permutation`.
"""
