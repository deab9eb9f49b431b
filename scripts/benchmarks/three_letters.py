"""Align directional bisulfite pairs in the manner of bwa-meth or of Bismark, with the aligners that those wrap.

Both turn every C of read 1 into T and every G of read 2 into A, align them to both conversions of the reference, and
then put the bases back. These stand-ins use the same options and write the same strand tags.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pysam

from tapwood.runtime.threads import usable_cores

Command = list[str | Path]
BWA_METH, BISMARK = "bwa-meth", "bismark"
_CONVERSIONS = {"f": ("C", "T"), "r": ("G", "A")}
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_UNMAPPED, _REVERSE, _NOT_PRIMARY = 0x4, 0x10, 0x900


class Manner(NamedTuple):
    indexing: str
    aligning: str
    tags: dict[str, str]
    """The strand's tag, by the conversion of the reference."""


MANNERS = {
    BWA_METH: Manner(
        "bwa index -p {index} {fasta}",
        "bwa mem -T 40 -B 2 -L 10 -CM -U 100 -p -K 10000000 -t {cores} -o {sam} {index} {fastq}",
        {"f": "YD:Z:f", "r": "YD:Z:r"},
    ),
    BISMARK: Manner(
        "bowtie2-build --threads {cores} {fasta} {index}",
        "bowtie2 --score-min L,0,-0.2 --ignore-quals --no-mixed --no-discordant --dovetail --maxins 1000 --reorder "
        "--sam-append-comment -p {cores} -S {sam} -x {index} --interleaved {fastq}",
        {"f": "XG:Z:CT", "r": "XG:Z:GA"},
    ),
}


def command(template: str, **paths: Path) -> Command:
    return [word.format(cores=usable_cores(), **paths) for word in template.split()]


def write_converted_reference(source: Path, output: Path) -> None:
    with pysam.FastxFile(str(source)) as fasta, output.open("w") as out:
        for entry in fasta:
            for prefix, change in _CONVERSIONS.items():
                out.write(f">{prefix}{entry.name}\n{str(entry.sequence).upper().replace(*change)}\n")


def write_converted_pairs(source: Path, output: Path) -> None:
    """The mates come in turn. Each keeps its own bases in a comment, which the aligner copies to its record."""
    with pysam.FastxFile(str(source)) as reads, output.open("w") as out:
        for number, read in enumerate(reads):
            converted = str(read.sequence).replace(*_CONVERSIONS["fr"[number % 2]])
            out.write(f"@{read.name} YS:Z:{read.sequence}\n{converted}\n+\n{read.quality}\n")


def restored(lines: Iterable[str], manner: str) -> Iterator[str]:
    """Yield the aligner's SAM on the reference's own contigs, with the reads' own bases. Bismark drops tied reads."""
    for line in lines:
        if line.startswith("@SQ\tSN:f"):
            yield line.replace("SN:f", "SN:")
        elif line.startswith("@PG"):
            yield f"@PG\tID:{manner}\n"
        elif not line.startswith("@"):
            name, flag, contig, position, mapq, cigar, mate, *rest, own = line.rstrip("\n").split("\t")
            if int(flag) & _NOT_PRIMARY or (manner == BISMARK and (int(flag) & _UNMAPPED or mapq == "1")):
                continue
            bases = own.removeprefix("YS:Z:")
            bases = bases.translate(_COMPLEMENT)[::-1] if int(flag) & _REVERSE else bases
            tags = [tag for tag in rest[4:] if tag.startswith("AS:")] + [MANNERS[manner].tags.get(contig[0], "")]
            place = [contig[1:] or contig, position, mapq, cigar, mate[1:] or mate]
            yield "\t".join(filter(None, [name, flag, *place, *rest[:2], bases, rest[3], *tags])) + "\n"
