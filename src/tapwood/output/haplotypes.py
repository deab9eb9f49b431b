"""Format each haplotype's methylation, and the regions where the two differ."""

import numpy as np

from tapwood.output.text import TAB, Lines, end_line, format_lines, put_number, put_text
from tapwood.runtime.jit import kernel, wide

HAPLOTYPE_HEADER = "#chr start end phase_set mod_1 unmod_1 mod_2 unmod_2\n".replace(" ", "\t")
ASM_HEADER = "#chr start end phase_set cpgs beta_1 beta_2 fragments_1 fragments_2 p q\n".replace(" ", "\t")

_USUAL_LINE = 44
"""A line of counts usually takes about this many bytes, without the contig's name."""


def format_haplotype_counts(contig: str, rows: np.ndarray) -> Lines:
    """Return a line for each `HAPLOTYPE_COUNTS` row."""
    return format_lines(_format, contig, len(rows), _USUAL_LINE, rows)


def region_betas(regions: np.ndarray) -> np.ndarray:
    """Return the β of each haplotype in each `REGION`, with the two haplotypes in the last axis."""
    return regions["counts"][..., 1] / regions["counts"].sum(axis=-1)


def format_regions(contig: str, regions: np.ndarray, q: np.ndarray) -> Lines:
    """Return a line for each `REGION` and its q-value. They are few enough for Python, which can format a p-value."""
    places = regions[["start", "end", "phase_set", "cpgs"]].tolist()
    columns = places, region_betas(regions).round(4).tolist(), regions["fragments"].tolist(), regions["p"], q
    texts = [
        "\t".join(map(str, [contig, *place, *betas, *fragments, f"{p:.3g}", f"{each:.3g}\n"])).encode()
        for place, betas, fragments, p, each in zip(*columns, strict=True)
    ]
    text, starts = np.frombuffer(bytearray().join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    return Lines(text, starts, regions["start"].astype(np.int64), regions["end"].astype(np.int64))


@kernel
def _format(lines: Lines, contig: np.ndarray, rows: np.ndarray) -> int:
    out = lines.text
    for index in range(len(rows)):
        row, at = rows[index], put_text(out, lines.starts[index], contig)
        for number in (wide(row["position"]), wide(row["position"]) + 2, wide(row["phase_set"])):
            at = put_number(out, at, TAB, number)
        for counts in row["counts"]:
            at = put_number(out, put_number(out, at, TAB, counts[1]), TAB, counts[0])
        end_line(lines, index, at, row["position"], row["position"] + 2)
    return len(rows)
