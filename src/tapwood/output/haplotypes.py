"""Format each haplotype's methylation, and the regions where the two differ.

Where a phased VCF tells which parent gave each haplotype, both tables have more columns, which name them.
"""

import numpy as np

from tapwood.output.spreadsheet import as_text
from tapwood.output.text import TAB, Lines, end_line, format_lines, literal, put_number, put_text
from tapwood.phasing.asm import region_betas
from tapwood.phasing.known_phase import PhaseFile
from tapwood.runtime.jit import kernel, wide

_USUAL_LINE = 44
"""A line of counts usually takes about this many bytes, without the contig's name."""


def haplotype_header(file: PhaseFile) -> str:
    names = "#chr start end phase_set mod_1 unmod_1 mod_2 unmod_2" + " parent_1 parent_2" * bool(file.parents)
    return names.replace(" ", "\t") + "\n"


def asm_header(file: PhaseFile) -> str:
    names = "#chr start end phase_set cpgs beta_1 beta_2 fragments_1 fragments_2 p q"
    return (names + " methylated_parent" * bool(file.parents)).replace(" ", "\t") + "\n"


def format_haplotype_counts(file: PhaseFile, contig: str, rows: np.ndarray) -> Lines:
    """Return a line for each `HAPLOTYPE_COUNTS` row."""
    named, unnamed = literal("".join(_cells(file))), literal("\t." * len(file.parents))
    is_named = np.isin(rows["phase_set"], file.on(contig).long_sets)
    return format_lines(_format, contig, len(rows), _USUAL_LINE + len(named), rows, is_named, named, unnamed)


def format_regions(file: PhaseFile, contig: str, regions: np.ndarray, q: np.ndarray) -> Lines:
    """Return a line for each `REGION` and its q-value. They are few enough for Python, which can format a p-value."""
    places, betas = regions[["start", "end", "phase_set", "cpgs"]].tolist(), region_betas(regions)
    cells = [*_cells(file), "\t."] if file.parents else [""] * 3
    higher = np.where(np.isin(regions["phase_set"], file.on(contig).long_sets), betas.argmax(axis=-1), 2)
    columns = places, betas.round(4).tolist(), regions["fragments"].tolist(), regions["p"], q, higher
    texts = [
        "\t".join(map(str, [contig, *place, *both, *fragments, f"{p:.3g}", f"{each:.3g}{cells[parent]}\n"])).encode()
        for place, both, fragments, p, each, parent in zip(*columns, strict=True)
    ]
    return Lines.of(texts, regions["start"], regions["end"])


def _cells(file: PhaseFile) -> list[str]:
    return [f"\t{as_text(name)}" for name in file.parents]


@kernel
def _format(
    lines: Lines, contig: np.ndarray, rows: np.ndarray, is_named: np.ndarray, named: np.ndarray, unnamed: np.ndarray
) -> int:
    out = lines.text
    for index in range(len(rows)):
        row, at = rows[index], put_text(out, lines.starts[index], contig)
        for number in (wide(row["position"]), wide(row["position"]) + 2, wide(row["phase_set"])):
            at = put_number(out, at, TAB, number)
        for counts in row["counts"]:
            at = put_number(out, put_number(out, at, TAB, counts[1]), TAB, counts[0])
        at = put_text(out, at, named if is_named[index] else unnamed)
        end_line(lines, index, at, row["position"], row["position"] + 2)
    return len(rows)
