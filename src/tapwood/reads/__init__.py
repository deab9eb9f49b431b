"""From BAM and CRAM files to batches of reads on flat arrays."""
