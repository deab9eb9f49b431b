"""Write or tally what a run produces. Each sink takes some products of every window, in genome order.

Read `files` first, which lists every output of a sample with its sink. `lines` has the sinks of the VCF, the gVCF and
most tables, `haplotypes` and `modbam` those that need whole fragments, and `tallies` those that count. The file formats
themselves are in `tapwood.output`.
"""
