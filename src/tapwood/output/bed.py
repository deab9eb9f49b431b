"""Format the CpG BED."""

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.chemistry.readout import by_methylation
from tapwood.methylation.reported import Records
from tapwood.output.text import (
    DOT,
    SLASH,
    TAB,
    Lines,
    end_line,
    format_lines,
    literal,
    put_base,
    put_beta,
    put_byte,
    put_number,
    put_text,
)
from tapwood.runtime.jit import kernel, shared

_COLUMNS = (
    "#chr start end name beta_est strand unmod mod no_snp snp coverage genotype gt_p_score gt_conf_score cpg "
    "mod_corrected unmod_corrected"
)
BED_HEADER = _COLUMNS.replace(" ", "\t") + "\n"

_USUAL_LINE = 90
"""A line usually takes about this many bytes, without the contig's name."""
_NA, _PLUS, _MINUS, _REF, _NEW = map(literal, ("NA", "\t+", "\t-", "\tREF", "\tNEW"))


def format_bed(contig: str, records: Records, polarity: bool) -> Lines:
    """Return a line for each cytosine of a CpG. `polarity` is that of the library's chemistry."""
    return format_lines(_format, contig, len(records.cytosines), _USUAL_LINE, records.cytosines, records.cpgs, polarity)


@kernel
def _format(lines: Lines, contig: np.ndarray, cytosines: np.ndarray, cpgs: np.ndarray, polarity: bool) -> int:
    for index in range(len(cytosines)):
        row = cytosines[index]
        at = _put_row(lines.text, put_text(lines.text, lines.starts[index], contig), row, cpgs, polarity)
        end_line(lines, index, at, row["position"], row["position"] + 1)
    return len(cytosines)


@shared
def _put_row(out: np.ndarray, at: int, row: np.void, cpgs: np.ndarray, polarity: bool) -> int:
    """Write a cytosine's columns after the contig's name."""
    cpg, side = cpgs[row["cpg"]], row["strand"]
    at = put_number(out, at, TAB, row["position"])
    at = put_number(out, at, TAB, row["position"] + 1)
    at = put_byte(out, put_byte(out, at, TAB), DOT)
    at = put_beta(out, at, TAB, row, _NA)
    at = put_text(out, at, _PLUS if side == OT else _MINUS)
    for count in by_methylation(polarity, cpg["unconverted"][side], cpg["converted"][side]):
        at = put_number(out, at, TAB, count)
    for counts in (cpg["no_snp"], cpg["snp"], cpg["coverage"]):
        at = put_number(out, at, TAB, counts[side])
    for copy in range(row["ploidy"]):
        at = put_base(out, at, SLASH if copy else TAB, row["genotype"][copy])
    at = put_number(out, at, TAB, row["gq"])
    at = put_number(out, at, TAB, row["gq"])
    at = put_text(out, at, _NEW if row["is_new"] else _REF)
    at = put_number(out, at, TAB, row["mod"])
    return put_number(out, at, TAB, row["unmod"])
