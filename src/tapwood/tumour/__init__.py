"""Call a tumour or a plasma sample: its somatic variants, its copy number, and a patient's known mutations.

`pair` runs the engine over the tumour and then over its normal. `candidates` keeps what each shows of the tumour's
alleles, and `posterior` decides which are somatic. `bins`, `segments` and `purity` give copy number, and `monitoring`
the tumour fraction at known mutations. `files` and `figures` write the results.
"""
