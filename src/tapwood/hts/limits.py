"""The limits of htslib's formats. The workflow's planning needs them, so this imports nothing."""

LINEAR_INDEX_LIMIT = 1 << 29
"""A longer contig needs a CSI index, since neither BAI nor TBI can hold it."""
