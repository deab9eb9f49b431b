"""Format the BED of the positions that had enough fragments to show a variant."""

import numpy as np

from tapwood.output.text import TAB, Lines, end_line, format_lines, put_number, put_text
from tapwood.runtime.jit import kernel

_USUAL_LINE = 24
"""A line usually takes about this many bytes, without the contig's name."""


def format_runs(contig: str, runs: np.ndarray) -> Lines:
    """Return a BED line for each (start, end) row of `runs`, which has the shape (n, 2)."""
    return format_lines(_format, contig, len(runs), _USUAL_LINE, np.ascontiguousarray(runs))


@kernel
def _format(lines: Lines, contig: np.ndarray, runs: np.ndarray) -> int:
    for index in range(len(runs)):
        start, end, at = runs[index, 0], runs[index, 1], put_text(lines.text, lines.starts[index], contig)
        end_line(lines, index, put_number(lines.text, put_number(lines.text, at, TAB, start), TAB, end), start, end)
    return len(runs)
