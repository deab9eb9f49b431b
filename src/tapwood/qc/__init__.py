"""Tallies of a sample's calls, and the checks that are made on them."""
