"""The limits of htslib's formats. The workflow's planning needs them, so this imports nothing."""

LINEAR_INDEX_LIMIT = 1 << 29
"""The most bases in a contig that a BAI or TBI can index. A longer contig needs a CSI index."""
