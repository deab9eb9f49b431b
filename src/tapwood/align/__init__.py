"""Turn FASTQ files into a sorted BAM with its duplicates marked.

Read `sample.py` first. `lanes.py` takes each lane's batches of text (`fastq_files.py`) through trimming
(`fastq_reads.py`), an aligner (`mapper/`, or another through `foreign.py`) and `finishing.py`, and spills them. Then
`duplicates.py` finds the copies, and `sorting.py` merges the spilled runs for `bam_writer.py`. The steps run on either
device, at the stations of `stations.py`.
"""
