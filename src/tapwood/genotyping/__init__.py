"""From evidence and the forests' probabilities to genotypes, with their likelihoods and qualities."""
