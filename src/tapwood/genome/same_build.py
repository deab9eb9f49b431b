"""Pair the contigs of two FASTAs of one genome build, such as an analysis set and UCSC's whole assembly."""

import numpy as np

from tapwood.genome.bases import N
from tapwood.genome.reference import Reference, bare_name
from tapwood.runtime.errors import TapwoodError

_MITOCHONDRION = "M"
"""The name that `_plain` gives the mitochondrion in either style."""
_COMPARED_BASES = 1 << 14
"""The number of bases that are compared, from the middle of each contig."""
_MOST_DIFFERENT = 0.25
"""The greatest share of those bases that may differ, where neither FASTA has N. Unrelated sequence gives 0.75."""


def pair_contigs(reference: Reference, other: Reference) -> dict[str, str]:
    """Return the other FASTA's name for each of the reference's contigs that it has too.

    A FASTA of another build is refused. Names may differ in style: `1` is `chr1`, and `MT` is `chrM`. UCSC's hg19 has
    another mitochondrion than GRCh37, so a mitochondrion that differs is only left unpaired.
    """
    by_plain_name = {_plain(name): name for name in other.lengths if name not in reference.lengths}
    pairs = {}
    for name in reference.lengths:
        if twin := name if name in other.lengths else by_plain_name.pop(_plain(name), None):
            if not (difference := _difference(reference, name, other, twin)):
                pairs[name] = twin
            elif _plain(name) != _MITOCHONDRION:
                raise TapwoodError(
                    f"{other.path}: contig {twin} has {difference} in the reference {reference.path}, so it is of "
                    "another genome build; name a FASTA of the build that the reads were aligned to"
                )
    if not pairs:
        raise reference.mismatch(other.path, other.lengths)
    return pairs


def _plain(contig: str) -> str:
    return _MITOCHONDRION if bare_name(contig) == "MT" else bare_name(contig)


def _difference(reference: Reference, name: str, other: Reference, twin: str) -> str:
    """Return words for a message on how contig `twin` differs from contig `name`, or "" if they are one sequence."""
    length = reference.lengths[name]
    if other.lengths[twin] != length:
        return f"{other.lengths[twin]:,} bases, but {length:,}"
    start = max((length - _COMPARED_BASES) // 2, 0)
    ours, theirs = (
        fasta.fetch(contig, start, start + _COMPARED_BASES) for fasta, contig in ((reference, name), (other, twin))
    )
    known = (ours != N) & (theirs != N)
    is_unlike = np.count_nonzero(known & (ours != theirs)) > _MOST_DIFFERENT * np.count_nonzero(known)
    return "other bases than" if is_unlike else ""
