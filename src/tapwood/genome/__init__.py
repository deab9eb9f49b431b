"""Read the reference genome, and describe places on it.

Read `reference.py` first: it fetches a FASTA's bases as the codes of `bases.py`. `regions.py` holds sets of intervals,
which `bed.py` reads from files, and `window.py` defines the engine's unit of work. Positions are 0-based and intervals
half-open, except in the `chr:start-end` text that users type.
"""
