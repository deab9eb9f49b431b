"""Write the matrices of methylated counts and of coverage, summed over the user's regions: regions by samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tapwood.genome.bed import Interval
from tapwood.output.files import Outputs
from tapwood.output.spreadsheet import as_text, table_text
from tapwood.output.text import Lines

CELLS_AT_ONCE = 1 << 21
"""The most cells of a matrix, regions times samples, that are in memory at a time."""


def write_region_matrices(sums: Mapping[str, Path], regions: Sequence[Interval], *paths: Path) -> None:
    """Write a matrix of regions by samples to each of `paths`.

    `sums` maps each sample's name to a NumPy file, whose array has a row for each region and a column for each of
    `paths`. One such file is open at a time.
    """
    header, step = table_text([["chr", "start", "end", "name", *map(as_text, sums)]]), CELLS_AT_ONCE // len(sums)
    with Outputs(longest_contig=0) as outputs:
        files = [outputs.open(path, header, columns=None) for path in paths]
        for first in range(0, len(regions), step):
            some = regions[first : first + step]
            counts = np.stack([np.array(np.load(path, "r")[first : first + step]) for path in sums.values()])
            for file, table in zip(files, counts.T, strict=True):
                rows = zip(some, table.tolist(), strict=True)
                text = table_text([*region[:3], as_text(region.name) or ".", *row] for region, row in rows)
                file.add("", file.piece_of(Lines.unplaced(text.encode())))
