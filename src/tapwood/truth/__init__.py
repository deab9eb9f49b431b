"""Read truth sets, label candidates from them for training, and score calls against them.

Start with `variants.py`, which reads any VCF as a table of normalised alleles. `evaluation.py` scores calls, through
`comparison.py` and `metrics.py`, and `labels.py` labels candidates. One haplotype can be written as different sets of
records; the code calls such a representation a spelling. Both uses therefore compare haplotypes, in `search.py`.
"""
