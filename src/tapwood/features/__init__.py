"""Turn each candidate allele's evidence and likelihoods into a row of features, for the forests to score.

Read `columns` first, which names and defines every feature. `extract` fills the rows, with `read_support` for the
features of fragments, `context` for those of the reference, and `indels` for those that only an indel has.
"""
