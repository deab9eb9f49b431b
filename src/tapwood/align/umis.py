"""Read a fragment's UMI from the end of its name, or from its RX tag."""

import string

import numpy as np

from tapwood.genome.bases import CODES
from tapwood.output.text import COLON, put_byte
from tapwood.runtime.jit import shared, wide

CODE_BASES = 31
"""The number of bases that a UMI's code has room for. Those of a longer one wrap around."""
_HYPHEN = ord("-")
_HASH = ord("#")
_IS_BASE = np.isin(np.arange(256), list(b"ACGTN"))
_IS_JOINER = np.isin(np.arange(256), list(string.punctuation.encode()))
"""For each byte, whether it may separate a UMI from the rest of a name, or the parts of a UMI."""
_REVERSED = ord("r")
"""The letter that BCL Convert puts before a UMI that it reversed."""
_SHORTEST_UMI = 2
"""The fewest bases at the end of a name that are taken for a UMI."""


@shared
def umi_start(name: np.ndarray, after_colon: bool) -> int:
    """Return the offset at which the UMI that ends a name begins, or the name's length if it has none.

    The UMI is one or more words of bases, joined by any punctuation: `r1:ACGT_TGCA`, `r1_ACGT+rTGCA` and
    `r1:8,8:ACGT,TGCA` each end in a UMI of two parts. Bases after a `#` are the sample's index, in the names of older
    Illumina software. With `after_colon`, the UMI is known to follow the name's last colon.
    """
    start, bases = len(name), 0
    for at in range(len(name) - 1, -1, -1):
        letter = name[at]
        if letter == _HASH or not (_IS_BASE[letter] or _IS_JOINER[letter] or letter == _REVERSED):
            break
        bases += _IS_BASE[letter]
        if _IS_JOINER[letter] and bases >= _SHORTEST_UMI:
            start = at + 1
        if after_colon and letter == COLON:
            break
    return start


@shared
def put_umi(out: np.ndarray, at: int, umi: np.ndarray) -> int:
    """Write a UMI from a name as the SAM specification recommends: only bases, with - between the parts."""
    begin, is_new_part = at, False
    for letter in umi:
        if _IS_BASE[letter]:
            at = put_byte(out, put_byte(out, at, _HYPHEN) if is_new_part and at > begin else at, letter)
        is_new_part = bool(_IS_JOINER[letter]) or (is_new_part and letter == _REVERSED)
    return at


@shared
def umi_code(umi: np.ndarray, is_swapped: bool) -> tuple[int, int]:
    """Return a UMI's bases at two bits each, and a number that two UMIs must share to be compared at all.

    Two UMIs with one mismatch differ in one pair of bits. An N counts as an A. The number tells their length, and any
    letters that are not bases, as in a tag that numbers molecules. If `is_swapped`, the last part is read first, as the
    other strand of a duplex molecule has it.
    """
    code = count = rest = first = wide(0)
    for at in range(len(umi) if is_swapped else 0):
        first = at if _IS_JOINER[umi[at]] else first
    for at in range(len(umi)):
        letter = umi[first + at if first + at < len(umi) else first + at - len(umi)]
        if _IS_BASE[letter]:
            code, count = code ^ (wide(CODES[letter]) & 3) << 2 * (count % CODE_BASES), count + 1
        elif not (_IS_JOINER[letter] or letter == _REVERSED):
            rest = rest * 257 + letter
    return code, rest * 257 + count
