"""Recover the fragments that an ordinary aligner left unplaced because they were converted in CpG-dense sequence.

Read `recover.py` first. `screening.py` picks the likely fragments from a file's unplaced records, the mapper aligns
them to the text of `stretches.py`, and `fitting.py` keeps those that fit nearly whole. They are finished, marked and
sorted as any lane is, into the BAM of `nameless_bam.py`. All of it runs on the CPU.
"""
