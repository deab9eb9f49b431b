"""Propose candidate alleles, and observe what each fragment shows at them and at the CpGs.

Read `propose` and `observe` first, which call the other modules in order. `alleles` and `layout` define the tables that
they fill. `given` proposes the alleles of a list in place of those of the reads.

SNVs and CpGs are read from the pileup: `gate` chooses them, and `gather` observes them. Indels need realignment:
`indels` finds them among the reads' `gaps` and the `assembled` haplotypes, `clusters` groups them with their
neighbours, `segments` cuts out the reads over each cluster, `polish` corrects inserted bases, `realign` searches for
the best `haplotypes`, and `indel_sites` records what each fragment supports. `linkage` then compares each allele with
its neighbours. `cytosine_counts` and `epireads` serve the cytosine report and the outputs of fragments.

Evidence counts converted and unconverted bases. Only `chemistry` knows which of those are methylated.
"""
