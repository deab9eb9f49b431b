"""Tell whether ALT, HLA or patch contigs have cost the primary assembly its reads.

An aligner that treats such a contig as any other finds two equal places for a read, picks one at random, and gives it
MAPQ 0. The reads on the contig itself show that. An ALT-aware aligner leaves only confidently mapped reads there.
"""

from collections.abc import Iterator

import numpy as np

from tapwood.genome.alternates import alternate_contigs, is_named_as_alternate
from tapwood.genome.reference import name_a_few
from tapwood.hts.index import TILE
from tapwood.reads.alignments import Alignments
from tapwood.reads.filter import LOW_MAPQ, USED, read_filter
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import view_reads
from tapwood.runtime.backend import CPU

_CONTIGS = 4
"""The number of alternate contigs that are examined, from the one with the most reads down."""
_SUBSAMPLE_BYTES = 256 << 10
"""The size in bytes of the one buffer of records that is read from each of those contigs."""
_FEWEST_READS = 20
"""The fewest reads of low MAPQ that make a contig worth a warning."""
_LEAST_SHARE = 0.2
"""The reads of low MAPQ must also number at least this share of the contig's used reads."""


def alternate_warnings(alignments: Alignments) -> Iterator[str]:
    """Yield a warning if many reads on alternate contigs have MAPQ 0.

    Alternate contigs that the reads were aligned to, but that the reference lacks, are examined too.
    """
    settings, listed = ParseSettings(include_flags=0), alternate_contigs(alignments.reference)
    places = [
        (volumes, header.names[number], file, number)
        for file, header in alignments.opened
        for number, volumes in file.volumes.items()
        if (name := header.names[number]) in listed
        or (name not in alignments.reference.lengths and is_named_as_alternate(name))
    ]
    ambiguous: dict[str, None] = {}
    for volumes, name, file, number in sorted(places, key=lambda place: -place[0].sum())[:_CONTIGS]:
        start = int(np.argmax(volumes)) * TILE
        keep = read_filter((start, start + TILE), settings, counted_from=0)
        strands = alignments.strands(settings)[file.path]
        if buffer := next(file.slabs(number, start, start + TILE, _SUBSAMPLE_BYTES), None):
            counts = view_reads(CPU, buffer, keep, [(len(buffer.records), strands)])[1]
            if counts[LOW_MAPQ] >= max(_FEWEST_READS, _LEAST_SHARE * counts[USED]):
                ambiguous[name] = None
    if ambiguous:
        yield (
            f"reads on ALT, HLA or patch contigs ({name_a_few(ambiguous)}) have MAPQ 0, so the parts of the primary "
            "assembly that those repeat have lost their reads and their calls; align to a reference without such "
            "contigs, or give the workflow the FASTQ files"
        )
