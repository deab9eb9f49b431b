"""Run the one loop: a source yields windows, the stages run on each, and sinks take the results in genome order.

Read `stages` first, which declares every stage and its products, and then `sample_run`, where files and settings become
a run. `loop` is the loop itself, and `products` and `recipe` define what the stages pass on and what they know. The
sources are in `sources` and `store`. `windows` plans the windows, and `gpu_reads` and `batches` schedule them on the
GPU. `recovery` adds to a sample's reads those that its aligner left unplaced in methylated CpG islands.
"""
