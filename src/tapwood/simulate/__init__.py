"""Converted reads with known truth: simulated from a reference and a VCF, or made from ordinary reads."""
