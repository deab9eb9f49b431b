"""Format the CpG BED."""

import numpy as np

from tapwood.calling.records import Records
from tapwood.chemistry.conversion import OT
from tapwood.output.text import (
    DOT,
    NEWLINE,
    SLASH,
    TAB,
    Lines,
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

_LONGEST_LINE = 140  # but for the contig's name
_NA, _PLUS, _MINUS, _REF, _NEW = map(literal, ("NA", "\t+", "\t-", "\tREF", "\tNEW"))


def format_bed(contig: str, records: Records) -> Lines:
    """A line for each cytosine."""
    name, count = literal(contig), len(records.cytosines)
    lines = Lines.with_room(count, count * (len(name) + _LONGEST_LINE))
    _format(name, records.cytosines, records.cpgs, lines)
    return lines.first(count)


@kernel
def _format(contig: np.ndarray, cytosines: np.ndarray, cpgs: np.ndarray, lines: Lines) -> None:
    for index in range(len(cytosines)):
        row = cytosines[index]
        lines.positions[index] = row["position"]
        lines.starts[index + 1] = _put_row(lines.text, put_text(lines.text, lines.starts[index], contig), row, cpgs)


@shared
def _put_row(out: np.ndarray, at: int, row: np.void, cpgs: np.ndarray) -> int:
    cpg, side = cpgs[row["cpg"]], row["strand"]
    at = put_number(out, at, TAB, row["position"])
    at = put_number(out, at, TAB, row["position"] + 1)
    at = put_byte(out, put_byte(out, at, TAB), DOT)
    at = put_beta(out, at, TAB, row, _NA)
    at = put_text(out, at, _PLUS if side == OT else _MINUS)
    for counts in (cpg["unmod"], cpg["mod"], cpg["no_snp"], cpg["snp"], cpg["coverage"]):
        at = put_number(out, at, TAB, counts[side])
    for copy in range(row["ploidy"]):
        at = put_base(out, at, SLASH if copy else TAB, row["genotype"][copy])
    at = put_number(out, at, TAB, row["gq"])
    at = put_number(out, at, TAB, row["gq"])
    at = put_text(out, at, _NEW if row["is_new"] else _REF)
    at = put_number(out, at, TAB, row["mod"])
    at = put_number(out, at, TAB, row["unmod"])
    return put_byte(out, at, NEWLINE)
