"""This package holds the back ends, the compile cache, threads, safe files and errors. It knows nothing of genomics."""
