"""Read BAM and CRAM files, and turn their records into fragments laid along the reference.

Start with `batches.py`, which reads one range from end to end. `alignments.py` opens a sample's files, `bam.py` and
`cram.py` yield their records, and `view.py` makes a table of the reads that pass `filter.py`. `mates.py` pairs them,
`restore.py` aligns clips and unmapped mates that the aligner gave up on, `copies.py` finds the duplicates among
those, `piler.py` builds the pileup, and `counts.py` counts it. The modules named `*_gpu.py` find records and pair mates
on the GPU.
"""
