"""From FASTQ files to a sorted BAM with its duplicates marked."""
