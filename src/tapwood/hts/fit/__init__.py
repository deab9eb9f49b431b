"""Check whether an index fits its file. Modification times cannot tell, since a copy or a download changes them.

Read `reads.py` first: it finds the index of a BAM or CRAM, and checks it with `bins.py` or `crai.py`. `fai.py` checks
the indexes of a FASTA. These modules use only the standard library, so that the workflow can ask while it plans its
jobs.
"""
