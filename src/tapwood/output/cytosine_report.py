"""Format Bismark's cytosine report."""

import numpy as np

from tapwood.chemistry.contexts import CG, CHG, KINDS, kind_of, seen_from
from tapwood.chemistry.conversion import OT
from tapwood.genome.bases import C
from tapwood.hts.tabix import Columns
from tapwood.output.text import TAB, Lines, end_line, format_lines, literal, put_base, put_letter, put_number, put_text
from tapwood.runtime.jit import kernel, wide

CX_COLUMNS = Columns(preset=0, contig=1, start=2, end=2)

_USUAL_LINE = 28
"""A line usually takes about this many bytes, without the contig's name."""
_PLUS, _MINUS = map(literal, ("\t+", "\t-"))
_CG, _CHG, _CHH = (literal(f"\t{kind}") for kind in KINDS)


def format_cytosines(contig: str, cytosines: np.ndarray) -> Lines:
    """Return a line for each `CYTOSINE_CALL` row."""
    return format_lines(_format, contig, len(cytosines), _USUAL_LINE, cytosines)


@kernel
def _format(lines: Lines, contig: np.ndarray, rows: np.ndarray) -> int:
    out = lines.text
    for index in range(len(rows)):
        row = rows[index]
        at = put_number(out, put_text(out, lines.starts[index], contig), TAB, row["position"] + 1)
        at = put_text(out, at, _PLUS if row["strand"] == OT else _MINUS)
        at = put_number(out, put_number(out, at, TAB, row["mod"]), TAB, row["unmod"])
        first, second = seen_from(row["strand"], wide(row["bases"][1])), seen_from(row["strand"], wide(row["bases"][2]))
        kind = kind_of(first, second)
        at = put_base(out, put_text(out, at, _CG if kind == CG else _CHG if kind == CHG else _CHH), TAB, C)
        at = put_letter(out, put_letter(out, at, first), second)
        end_line(lines, index, at, row["position"], row["position"] + 1)
    return len(rows)
