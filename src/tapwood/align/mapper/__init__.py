"""Tapwood's own aligner, whose steps run on either device.

Read `placing.py` first, which takes a batch of reads through the others: `search.py` finds places by the seeds of
`seeds.py` and `index.py`, `gapped.py` aligns across indels, `rescue.py` seeks a read beside its mate, `pairing.py`
chooses and gives a MAPQ, `chance.py` drops what any read would find, and `records.py` writes BAM.

All of them see a fragment as the molecule that was converted. The read of the original strand is taken as it is, and
its mate is reverse-complemented, so both show conversion as C>T and run the same way. They are compared with a text
that holds both strands of the reference (`align/genome.py`), so no step needs to know of strands.
"""
