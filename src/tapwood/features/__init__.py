"""From evidence to genotype likelihoods and a feature row for each candidate allele."""
