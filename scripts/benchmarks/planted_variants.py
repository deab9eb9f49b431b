"""Add to a truth set the kinds of variant that are too rare in one person to learn from, or to measure."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.files import whole_file

_ROOM = 250
Record = tuple[int, str, str, str]
"""An offset in the text, REF, ALT and GT."""


class Planting(NamedTuple):
    step: int
    """The bases from one stretch to the next."""
    kinds: Sequence[Callable[[str, random.Random], Iterator[Record]]]


def plant(reference: Reference, truth: Path, regions: Regions, planting: Planting, seed: int, path: Path) -> None:
    """Write the truth set's records in the regions, with one more variant in each stretch that has room for it."""
    draw = random.Random(seed)
    [contig] = regions
    start, end = regions[contig][0].tolist()
    with pysam.VariantFile(str(truth)) as given:
        records: list[Record] = [
            (each.start, str(each.ref), ",".join(each.alts or ()), str(each).split()[9].partition(":")[0])
            for each in given.fetch(contig, start, end)
        ]
    taken = np.array([record[0] for record in records])
    for origin in range(start, end - planting.step, planting.step):
        text = decode(reference.fetch(contig, origin, origin + _ROOM))
        if "N" not in text and not np.diff(taken.searchsorted([origin - 50, origin + _ROOM]))[0]:
            records += [(origin + at, ref, alt, gt) for at, ref, alt, gt in draw.choice(planting.kinds)(text, draw)]
    write_truth(reference, contig, records, path)


def write_truth(reference: Reference, contig: str, records: list[Record], path: Path) -> None:
    """Write one contig's records as a VCF."""
    with whole_file(path) as partial, partial.open("w") as out:
        out.write(f"##fileformat=VCFv4.2\n##contig=<ID={contig},length={reference.lengths[contig]}>\n")
        out.write('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n')
        out.write("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tplanted\n")
        for position, ref, alt, genotype in sorted(records):
            out.write(f"{contig}\t{position + 1}\t.\t{ref}\t{alt}\t50\tPASS\t.\tGT\t{genotype}\n")


def _genotype(draw: random.Random) -> str:
    return draw.choice(["0|1", "1|0", "1|1"])


def other_base(base: str, draw: random.Random) -> str:
    return draw.choice("ACGT".replace(base, ""))


def random_bases(count: int, draw: random.Random) -> str:
    return "".join(draw.choices("ACGT", k=count))


def _first(pattern: str, text: str) -> list[re.Match[str]]:
    return [found for found in [re.compile(pattern).search(text, 20, _ROOM - 80)] if found]


def _exchanged_pair(text: str, draw: random.Random) -> Iterator[Record]:
    for found in _first("TG|CA", text):
        genotype = _genotype(draw)
        for i, alt in enumerate("CA" if found[0] == "TG" else "TG"):
            yield found.start() + i, found[0][i], alt, genotype


def _any_pair(text: str, draw: random.Random) -> Iterator[Record]:
    first = _genotype(draw)
    for at, genotype in (50, first), (51, draw.choice([first, _genotype(draw)])):
        yield at, text[at], other_base(text[at], draw), genotype


def _insertion_at_a_cytosine(text: str, draw: random.Random) -> Iterator[Record]:
    """It makes a CpG, splits one, or holds one."""
    pattern, bases = draw.choice([("C[^G]", "G{}"), ("[^C]G", "{}C"), ("CG", "{}T"), ("CG", "A{}"), ("..", "{}CG")])
    for found in _first(pattern, text):
        yield (
            found.start(),
            found[0][0],
            found[0][0] + bases.format(random_bases(draw.randrange(3), draw)),
            _genotype(draw),
        )


def _deletion_that_makes_a_cpg(text: str, draw: random.Random) -> Iterator[Record]:
    for found in _first(f"(C[^G].{{{draw.randrange(6)}}})G", text):
        yield found.start(), found[1], "C", _genotype(draw)


def _long_indel(text: str, draw: random.Random) -> Iterator[Record]:
    size = draw.randint(10, 60)
    following = text[50 : 51 + size]
    ref, alt = draw.choice(
        [(following, text[50]), (text[50], following), (text[50], text[50] + random_bases(size, draw))]
    )
    yield 50, ref, alt, _genotype(draw)


def _snv_under_a_deletion(text: str, draw: random.Random) -> Iterator[Record]:
    size = draw.randint(1, 12)
    at = 50 + draw.randint(1, size)
    yield 50, text[50 : 51 + size], text[50], "1|0"
    yield at, text[at], other_base(text[at], draw), "0|1"


RARE = Planting(
    1500,
    [
        _exchanged_pair,
        _any_pair,
        _insertion_at_a_cytosine,
        _deletion_that_makes_a_cpg,
        _long_indel,
        _snv_under_a_deletion,
    ],
)
