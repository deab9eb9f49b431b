"""Work out a record's `NM` and `MD` afresh.

A reference may give the byte of a letter in place of a base's code. A read then matches it only with the same letter,
as Picard's validator demands. `samtools calmd` agrees, except that to it an N never matches an N.
"""

import numpy as np

from tapwood.genome.bases import N
from tapwood.output.text import literal, put_byte, put_count, put_letter
from tapwood.reads.cigar import first_operation, next_operation
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import DELETION, INSERTION, base_code, is_aligned
from tapwood.runtime.jit import shared, wide

_CARET = ord("^")
_READ_LETTERS = literal("=ACMGRSVTWYHKDBN")


@shared
def put_mismatches(
    out: np.ndarray, at: int, data: np.ndarray, row: np.void, reference: ReferenceSlice
) -> tuple[int, int]:
    """Write the text of a read's `MD` tag, for which `out` must have room.

    Return where it ends, and the read's `NM`.
    """
    here, sequence, matches, distance = first_operation(data, row), wide(row["record"] + row["seq"]), 0, 0
    while here.number < row["operations"]:
        for i in range(here.length if is_aligned(here.kind) else 0):
            code, base = base_code(data, sequence, here.offset + i), reference_base(reference, here.position + i)
            if code == 0 or (code == 1 << base if base < N else _READ_LETTERS[code] == base):
                matches += 1
            else:
                at, matches, distance = _put_base(out, put_count(out, at, matches), base), 0, distance + 1
        if here.kind == DELETION:
            at, matches = put_byte(out, put_count(out, at, matches), _CARET), 0
            for i in range(here.length):
                at = _put_base(out, at, reference_base(reference, here.position + i))
        distance += here.length * (here.kind in (INSERTION, DELETION))
        here = next_operation(data, row, here)
    return put_count(out, at, matches), distance


@shared
def _put_base(out: np.ndarray, at: int, base: int) -> int:
    return put_byte(out, at, base) if base > N else put_letter(out, at, base)
