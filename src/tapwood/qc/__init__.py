"""Tally a sample's calls, and check its quality: conversion, depth, contamination, allele balance and sex.

Read `summary.py` first: it assembles the QC JSON from the other modules' figures. `tally.py` counts each window's
calls, `limits.py` gives the sample its status, and `table.py` has the headline figures that users see.
"""
