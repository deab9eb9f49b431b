"""Find where the rows of a table lie. Its `contig` column holds indexes into the reference's list of contigs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tapwood.genome.regions import Regions


def rows_by_value(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct integer, in rising order, with the indexes of the rows that hold it."""
    order = np.argsort(values, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        if len(rows):
            yield int(values[rows[0]]), rows


def along_genome(contigs: pd.Series, positions: pd.Series) -> np.ndarray:
    """Return positions on one ascending scale for the whole genome, on which contigs start 2**40 apart."""
    return (contigs.to_numpy(np.int64) << 40) + positions.to_numpy()


def inside(alleles: pd.DataFrame, regions: Regions, contigs: list[str]) -> np.ndarray:
    """Return whether each row's `position` is in `regions`. An indel before a contig's first base counts as on it."""
    found = np.zeros(len(alleles), bool)
    for number, rows in rows_by_value(alleles.contig.to_numpy()):
        found[rows] = regions.contains(contigs[number], alleles.position.to_numpy()[rows].clip(0))
    return found


def touching(spans: pd.DataFrame, regions: Regions, contigs: list[str]) -> np.ndarray:
    """Return whether each row has a base from `start` up to `end` in `regions`.

    An empty span, which is an insertion's, must lie between two bases of the regions.
    """
    found = np.zeros(len(spans), bool)
    for number, rows in rows_by_value(spans.contig.to_numpy()):
        starts, ends = regions[contigs[number]].T
        begun = np.searchsorted(starts, spans.end.to_numpy()[rows], side="left")
        found[rows] = begun > np.searchsorted(ends, spans.start.to_numpy()[rows], side="right")
    return found
