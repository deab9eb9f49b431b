"""Deep reads of a mitochondrial genome, with alleles at several fractions."""

import numpy as np
from builders import Read, edited, pair, random_bases

BASES = random_bases(2_400, 8)
FRACTIONS = (0.02, 0.1, 0.3, 0.9, 1.0)
TRANSVERSIONS = {BASES.index("A", 400 + 150 * n): ("C", share) for n, share in enumerate(FRACTIONS)}
IN_CPGS = {BASES.index("CG", 1_200 + 150 * n): ("T", share) for n, share in enumerate(FRACTIONS)}
NOISE = {BASES.index("T", 330): ("G", 0.004)}
DELETION = next(at for at in range(2_050, 2_100) if len({*BASES[at : at + 4]}) == 4)


def reads_of(variants, contig="chrM", converts=0.0, forward_only=False):
    """1,000x of pairs. Every nth molecule has an allele, so its fraction is as planted. One in 20 has the deletion."""
    rng, reads = np.random.default_rng(0), []
    for number, start in enumerate(np.sort(rng.integers(len(BASES) - 260, size=11_000)).tolist()):
        strand, own = int(rng.integers(2)), BASES
        for at, (alt, share) in variants.items():
            own = edited(own, at, alt) if (number * 0.618 + at * 0.37) % 1 < share else own
        bases = np.array(list(own))
        bases[(bases == "CG"[strand]) & (rng.random(len(own)) < converts)] = "TA"[strand]
        mates = []
        for flag, first in zip(((99, 147), (163, 83))[strand], (start, start + 150), strict=True):
            text, cut = "".join(bases[first : first + 102]), DELETION + 1 - first
            if forward_only and flag & 16:
                text = BASES[first : first + 102]
            more = {"cigar": f"{cut}M2D{100 - cut}M"} if number % 20 == 0 and 10 < cut < 90 else {}
            text = text[:cut] + text[cut + 2 :] if more else text[:100]
            mates.append(Read(f"r{number}", flag, first, text, contig=contig, **more))
        reads += pair(*mates)
    return reads
