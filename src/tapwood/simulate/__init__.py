"""Make converted reads with known truth, simulated from a reference and a VCF or converted from ordinary reads.

Start with `sample.py`, which simulates a library. It builds a sample's haplotypes (`haplotypes.py`) and methylome
(`methylome.py`) into `templates.py`, cuts fragments (`shearing.py`), reads them (`sequencer.py`) and aligns them
(`aligner.py`). `convert.py` converts real reads instead, and `demo.py` makes a small data set from a seed alone.
`draws.py` explains why no result depends on the number of threads.
"""
