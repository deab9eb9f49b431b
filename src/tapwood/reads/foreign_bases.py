"""Blank the aligned bases that are not the sample's, by giving them a quality of 0, in the records where they lie.

They are the random primers with which PBAT and single-cell libraries begin their reads, which tolerate mismatches. In
RRBS they are the bases beyond a cut site: the few that some kits add for diversity, and what trimming left of an
adapter. Every read of that site has them at the same place, so they would pass for variants.
"""

from typing import NamedTuple

import numpy as np

from tapwood.reads.cigar import first_operation, next_operation
from tapwood.reads.clips import Fitting
from tapwood.reads.hidden import BEYOND_THE_CUT, is_cut_site
from tapwood.reads.mates import near_mate
from tapwood.reads.records import NO_QUALITY, REVERSE, UNMAPPED, is_aligned
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import is_read2
from tapwood.reads.view import read_quality
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide


class _Foreign(NamedTuple):
    primed: tuple[int, int]
    is_digested: bool


def blank_foreign_bases(backend: Backend, fitting: Fitting, rows: np.ndarray, settings: ParseSettings) -> None:
    """The reads must have their mates paired, and their clips restored. One without qualities is left as it is."""
    backend.launch(_blank_reads, len(rows), fitting, rows, _Foreign(settings.primed, settings.is_digested))


@step
def _blank_reads(share: Share, fitting: Fitting, rows: np.ndarray, foreign: _Foreign) -> None:
    for index in range(share.first, share.end):
        row = rows[index]
        if row["flag"] & UNMAPPED or read_quality(fitting.data, row, 0) == NO_QUALITY:
            continue
        # A read that runs through its fragment shows its mate's primer too.
        for either in (row, rows[near_mate(rows, index)]):
            length = 0 if either["flag"] & UNMAPPED else foreign.primed[wide(is_read2(either["flag"]))]
            start, end = wide(either["start"]) - either["left_clip"], wide(either["end"]) + either["right_clip"]
            first = end - length if either["flag"] & REVERSE else start
            _blank(fitting.data, row, first, first + length)
        for beyond in range(1, 1 + BEYOND_THE_CUT * foreign.is_digested):
            if is_cut_site(fitting.reference, row["start"] + beyond):
                _blank(fitting.data, row, wide(row["start"]), row["start"] + beyond)
            if is_cut_site(fitting.reference, row["end"] - 2 - beyond):
                _blank(fitting.data, row, row["end"] - beyond, wide(row["end"]))


@shared
def _blank(data: np.ndarray, row: np.void, start: int, end: int) -> None:
    """Give a quality of 0 to the bases that a read has aligned from `start` up to `end`."""
    here, qualities = first_operation(data, row), row["record"] + row["seq"] + (row["length"] + 1) // 2
    while here.number < row["operations"] and here.position < end:
        last = here.position + here.length * is_aligned(here.kind)
        for position in range(max(start, here.position), min(end, last)):
            data[qualities + here.offset + position - here.position] = 0
        here = next_operation(data, row, here)
