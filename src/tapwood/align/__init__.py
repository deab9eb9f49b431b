"""Turn FASTQ files into a sorted BAM with its duplicates marked.

Read `lanes.py` first: it streams one lane's reads through cutadapt (`trimming.py`), the aligner (`aligners.py`) and
samtools. On the way, `fastq_text.py` and `sam_text.py` carry each fragment's UMI into its tags. `duplicates.py` then
merges a sample's lanes and marks the duplicates.
"""
