"""Write the truth sets of genomes that differ from the reference far more than a person's usually does."""

import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path

from planted_variants import Record, other_base, random_bases, write_truth

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

Divergence = Callable[[str, random.Random], Iterator[Record]]
"""A function that draws the variants of a sequence, in order."""

_TRANSITIONS = dict(zip("ACGT", "GTAC", strict=True))
_CPG_FACTOR = 6
"""A base of a CpG mutates this many times as often as another, nearly always by a transition."""
_ALLELES = (("1|0",), ("0|1",), ("1|0", "0|1"), ("1|0", "0|1", "1|1"), ("1|1",), ("1|0", "1|1"))
"""The genotypes that the variants of one diverged stretch may have."""


def _mutations(
    text: str, start: int, end: int, rate: float, genotypes: tuple[str, ...], indels: float, draw: random.Random
) -> Iterator[Record]:
    """Draw variants at `rate` a base, of which the share `indels` are indels."""
    at, usual = start, rate / (1 + (_CPG_FACTOR - 1) * 2 * text.count("CG", start, end) / (end - start))
    while (at := at + 1) < end:
        is_cpg = "CG" in text[at - 1 : at + 2]
        if draw.random() >= usual * (_CPG_FACTOR if is_cpg else 1) or "N" in text[at : at + 60]:
            continue
        base, genotype = text[at], draw.choice(genotypes)
        if draw.random() >= indels:
            is_transition = draw.random() < (0.9 if is_cpg else 0.4)
            yield at, base, _TRANSITIONS[base] if is_transition else other_base(base, draw), genotype
            continue
        size = min(int(draw.paretovariate(0.9)), 50)
        following = text[at : at + 1 + size]
        ref, alt = draw.choice([(following, base)] * 2 + [(base, following), (base, base + random_bases(size, draw))])
        yield at, ref, alt, genotype
        at += len(ref)


def hybrid(rate: float, indels: float = 0.1) -> Divergence:
    """One parent is the reference, and the other differs from it at `rate`."""
    return lambda text, draw: _mutations(text, 1, len(text) - 1, rate, ("0|1",), indels, draw)


def mosaic(text: str, draw: random.Random) -> Iterator[Record]:
    """Stretches of 30 bases to 10 kb diverge by 0.5% to 12%, on one chromosome or both, as alleles of HLA genes do."""
    at = 1
    while at < len(text) - 20_000:
        size = int(math.exp(draw.uniform(math.log(30), math.log(10_000))))
        rate = math.exp(draw.uniform(math.log(max(0.005, 3 / size)), math.log(0.12)))
        yield from _mutations(text, at, at + size, rate, draw.choice(_ALLELES), draw.choice([0, 0.05, 0.12]), draw)
        quiet = draw.randrange(200, 3000)
        yield from _mutations(text, at + size + 60, at + size + quiet - 60, 0.001, _ALLELES[3], 0.1, draw)
        at += size + quiet


def crowds(count: int, width: int = 150, step: int = 1000) -> Divergence:
    """Every `step` bases, one chromosome has `count` SNVs within `width` bases."""

    def draw_all(text: str, draw: random.Random) -> Iterator[Record]:
        for start in range(step, len(text) - step, step):
            genotype = draw.choice(["1|0", "0|1"])
            for at in sorted(draw.sample(range(start, start + width), count)):
                yield at, text[at], other_base(text[at], draw), genotype

    return draw_all


def replacements(text: str, draw: random.Random) -> Iterator[Record]:
    """Every kilobase, 3 to 20 bases give way to 1 to 20 others."""
    for at in range(1000, len(text) - 1000, 1000):
        ref = text[at : at + draw.randint(3, 20)]
        size = draw.choice([len(ref), draw.randint(1, 20)])
        alt = "".join(other_base(base, draw) for base in (ref * size)[:size])
        yield at, ref, alt, draw.choice(["1|0", "0|1", "1|1"])


def long_indels(shortest: int, longest: int, may_copy: bool = False) -> Divergence:
    """Every 1.5 kb has a deletion, or an insertion of new sequence or, with `may_copy`, of sequence from elsewhere."""

    def draw_all(text: str, draw: random.Random) -> Iterator[Record]:
        for at in range(1500, len(text) - 1500, 1500):
            size, base, source = draw.randint(shortest, longest), text[at], draw.randrange(len(text) - longest)
            inserted = draw.choice([random_bases(size, draw), text[source : source + size] if may_copy else ""])
            inserted = inserted or random_bases(size, draw)
            ref, alt = draw.choice([(text[at : at + 1 + size], base), (base, base + inserted)])
            yield at, ref, alt, draw.choice(["1|0", "0|1", "1|1"])

    return draw_all


def diverge(reference: Reference, regions: Regions, divergence: Divergence, seed: int, path: Path) -> None:
    """Write a phased truth set for one region."""
    [contig] = regions
    start, end = regions[contig][0].tolist()
    drawn = divergence(decode(reference.fetch(contig, start, end)), random.Random(seed))
    records = [(start + at, ref, alt, genotype) for at, ref, alt, genotype in drawn if "N" not in ref + alt]
    write_truth(reference, contig, records, path)
