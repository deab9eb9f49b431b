"""Explain why an allele got its probability, and draw the fragments over a site or a region.

Read `site.py` first: it takes one site through the engine, and `text.py` and `plot.py` show the result.
`contributions.py` shares out an allele's log-odds among its features, and `table.py` writes those for every passing
variant. `region.py` lays out a region's fragments by haplotype.
"""
