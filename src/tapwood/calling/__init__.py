"""From scores and counts to genotypes and methylation."""
