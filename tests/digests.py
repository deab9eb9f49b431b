"""RRBS reads, made without the simulator: MspI fragments whose overhangs were filled in with unmethylated bases."""

import itertools

import numpy as np
from builders import Read, edited, pair, random_bases, write_bam, write_fasta

CPG_BETA = 0.8


def digested(folder, chemistry, kind, copies, unmarked, diversity=0, lacking=None):
    """Write `copies` molecules of each strand of 30 fragments, all but `unmarked` of them marked as duplicates.

    Each is read from end to end, with up to `diversity` random bases on each side. The reference has no cut site
    number `lacking`, which a variant made. Return the BAM, and the position of the inner C of each CCGG.
    """
    rng, reads = np.random.default_rng(1), []
    pieces = [random_bases(90, seed).replace("CCGG", "CAGG").replace("TCGA", "TAGA") for seed in range(32)]
    bases = "CCGG".join(f"A{piece}A" for piece in pieces)
    starts = [at + 1 for at in range(len(bases)) if bases[at : at + 4] == "CCGG"]
    for start, cut in itertools.pairwise(starts):
        for strand, copy in np.ndindex(2, copies):
            places, molecule = range(start, cut + 2), ""
            for at in places:
                is_filled_in = at < start + 2 if strand else at >= cut
                beta = CPG_BETA * (bases[at - strand : at - strand + 2] == "CG" and not is_filled_in)
                converts = bases[at] == "CG"[strand] and rng.random() < chemistry[0 if rng.random() < beta else 1]
                molecule += "TA"[strand] if converts else bases[at]
            flagged = copy % 2 if kind == "non-directional" else strand
            # A program that knows only ends leaves one molecule of each orientation unmarked.
            marked = 1024 * (copy >= unmarked if kind != "non-directional" else copy != strand)
            flags = [16 * strand] if kind == "single reads" else ((99, 147), (163, 83))[flagged]
            before, after = ("".join(rng.choice(list("AT"), rng.integers(diversity + 1))) for _ in range(2))
            name, text = f"{start}.{strand}.{copy}", before + molecule + after
            mates = [Read(name, flag | marked, start - len(before), text) for flag in flags]
            reads += pair(*mates) if len(mates) == 2 else mates
    bases = bases if lacking is None else edited(bases, starts[lacking] - 1, "A")
    write_fasta(folder / "ref.fa", {"chr1": bases})
    return write_bam(folder / "reads.bam", {"chr1": bases}, reads), starts
