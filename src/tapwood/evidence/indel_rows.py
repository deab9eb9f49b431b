"""The rows of candidate indels, and their normal form."""

import numpy as np

from tapwood.assembly.spelling import LONGEST_GAP
from tapwood.genome.bases import N
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.runtime.jit import shared, wide

LONGEST_REACH = LONGEST_GAP
"""The most bases in a candidate indel, and in the repeat along which one is followed as it slides."""
SHORT = 8
"""Few reads show an insertion of more bases than this without an error."""
WHOLE_FRAGMENT = 2
"""The weight of one fragment's proposal. Mates that both cover a gap have half of it each."""

INDEL_CANDIDATE = np.dtype(
    [
        ("key", "i8"),  # sorts by position, and is the same for the same indel
        ("spelling", "i8"),  # a hash of `bases`
        ("position", "i4"),  # the position of the first base after the anchor
        ("size", "i4"),  # positive for an insertion, and negative for a deletion
        ("end", "i4"),  # the end of the reference bases that it deletes, or along which it could slide
        ("weight", "i4"),  # the summed weight of the reads that propose it
        ("depth", "i4"),  # the depth at the anchor
        ("is_adrift", "?"),  # whether its repeat starts too far back for it to be left-aligned
        ("is_given", "?"),  # whether it comes from a list of given alleles, and not from a read
        ("bases", "u1", (LONGEST_REACH,)),  # an insertion's bases
    ],
    align=True,
)

HASH_BITS = 22
"""The number of a key's lowest bits that hold those of an insertion's `spelling`."""
_SIZE_BITS = 9
"""The number of a key's bits, between the spelling and the position, that hold the indel's size."""


@shared
def left_align(reference: ReferenceSlice, indel: np.void) -> bool:
    """Left-align an indel in place, set its end, spelling and key, and return whether it and its anchor have no N.

    The indel slides as far left as it gives the same sequence, as in Tan et al. (2015). GAAAC > GAAC becomes the loss
    of the first A, and ends after the last. An indel that could slide more than `LONGEST_REACH` bases stays where it
    is, and is marked as adrift.
    """
    position, size, bases = wide(indel["position"]), wide(indel["size"]), indel["bases"]
    shift = 0
    while shift <= LONGEST_REACH:
        before = reference_base(reference, position - 1 - shift)
        last = bases[size - 1 - shift] if shift < size else reference_base(reference, position - 1 - shift + abs(size))
        if before == N or before != last:
            break
        shift += 1
    indel["is_adrift"] = shift > LONGEST_REACH
    shift *= not indel["is_adrift"]
    position -= shift
    for i in range(size - 1, -1, -1):
        bases[i] = reference_base(reference, position + i) if i < shift else bases[i - shift]

    end = position + (LONGEST_REACH + 1 if indel["is_adrift"] else max(-size, 0))
    while end - position <= LONGEST_REACH:
        first = bases[end - position] if end - position < size else reference_base(reference, end - abs(size))
        if first == N or first != reference_base(reference, end):
            break
        end += 1

    spelling, is_known = 0, True
    for i in range(size):
        spelling, is_known = (5 * spelling + bases[i]) & (1 << 58) - 1, is_known and bases[i] != N
    for at in range(position - 1, position + max(-size, 0)):
        is_known = is_known and reference_base(reference, at) != N
    indel["position"], indel["end"], indel["spelling"] = position, end, spelling
    indel["key"] = indel_key(position, size) | spelling & (1 << HASH_BITS) - 1
    return is_known


@shared
def indel_key(position: int, size: int) -> int:
    """Return an indel's key, without the bits of its spelling."""
    return (position << _SIZE_BITS | size + LONGEST_REACH) << HASH_BITS
