"""This package trains a model's four calibrated forests, stores them in a file, and scores alleles with them."""
