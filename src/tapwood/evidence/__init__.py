"""The evidence stage: candidate sites with their alleles, what each fragment shows there, and counts at CpGs."""
