"""Know the two strands of a duplex molecule for one, so that it has one vote on an allele.

`tapwood align` gives the reads of a library with UMIs the tag `MOLECULE`, whose number serves as their fragment's id.
The ids of a molecule's two strands differ only in `SIDE`, and their spans are *twins*. Both give methylation.
"""

import numpy as np

from tapwood.reads.records import find_text_tag
from tapwood.runtime.jit import shared, wide

MOLECULE = np.frombuffer(b"YUZ", np.uint8)
"""The tag's name and type. Its text is a number of up to 63 bits."""
NAMES_MOLECULES = "@CO\tYU numbers each molecule by its ends and its UMI"
"""The line in the header of a BAM that has such tags."""
SIDE = 1 << 48
"""The bit of an id that tells which end of the molecule its original strand starts at. No other use is made of it."""
_ZERO = ord("0")
_ID_MASK = (1 << 63) - 1


@shared
def molecule_id(data: np.ndarray, record: int) -> int:
    """Return the number in a record's `MOLECULE` tag, or -1 if it has none."""
    (first, end), value = find_text_tag(data, record, MOLECULE), wide(0)
    for at in range(first, end):
        value = 10 * value + wide(data[at]) - _ZERO & _ID_MASK
    return value if first < end else wide(-1)


@shared
def molecule_key(fragment: int) -> int:
    """Return what both strands of a molecule share of a fragment's id, or of its `fragment_key`."""
    return wide(fragment) & ~(SIDE | 1)


@shared
def drawn_strand(fragment: int) -> int:
    """Return the strand that speaks for a molecule where both could, which is either with equal chance."""
    return wide(fragment) >> 40 & 1


@shared
def speaking_strand(fragment: int, side: int, may_convert: bool) -> int:
    """Return the strand that speaks for a molecule at a base, where a cytosine of the strand `side` `may_convert`.

    That is the other strand, on which conversion cannot mimic a transition. The choice does not depend on the
    molecule's allele, which would look like a bias of strand.
    """
    return 1 - side if may_convert else drawn_strand(fragment)
