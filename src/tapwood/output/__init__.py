"""Write calls as indexed VCF and BED."""
