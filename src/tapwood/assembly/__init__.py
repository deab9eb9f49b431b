"""Assemble haplotypes where an aligner had trouble, and align the reads again by way of them.

An aligner sees one read at a time, so it clips reads in a crowd of variants or at a long indel, and spells one
replacement in many ways. Here `tiles` finds such places and samples their reads, `consensus` grows haplotypes from
those, `spelling` aligns each haplotype to the reference with `affine` gaps, and `rewriting` gives each read the
alignment of the haplotype that it fits. `sequences` defines what they share. Read `assemble` first.

Later stages see ordinary reads. They take only two things from the haplotypes themselves: insertions that are too long
for one read, and which alleles lie together.
"""
