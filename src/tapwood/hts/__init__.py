"""Read and write BGZF and its indexes, and bind the libraries that inflate and decode: libdeflate, nvCOMP and htslib.

Read `bgzf.py` first: it defines blocks and virtual offsets, which the rest build on. `index.py` reads the index of a
BAM or CRAM, `tabix.py` builds the indexes of outputs, and `fit/` checks that an index belongs to its file.
"""
