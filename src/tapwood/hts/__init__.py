"""BGZF, its indexes, and the libraries that inflate and decode: libdeflate, nvCOMP and htslib."""
