"""Record what each span shows at the CpGs, so that fragments can be reported once the genotypes are known.

A span is a read, or two overlapping mates. Its record is an epiread, which has one state for each CpG that it covers.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, converted_base, unconverted_base
from tapwood.genome.window import Window
from tapwood.hts.bgzf import read_i32
from tapwood.reads.cells import MASKED, base_of
from tapwood.reads.cigar import source_of
from tapwood.reads.mates import may_have_mate
from tapwood.reads.pileup import Pileup, cell_at
from tapwood.reads.records import INSERT, NAME, fragment_name_end
from tapwood.reads.strands import is_read2
from tapwood.reads.view import fragment_id
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below, touches

REACH = 5_000
"""Mates that span more bases than this count as two fragments, and no fragment links variants that lie farther
apart."""

EPIREAD = np.dtype(
    [
        ("key", "i8"),  # from `fragment_key`
        ("start", "i4"),
        ("end", "i4"),
        ("insert", "i4"),  # the aligner's insert size, without its sign
        ("first_cpg", "i4"),  # a row of the window's `CPG_COUNTS`; each CpG wholly in the span has a state
        ("first", "u4"),  # where its name starts in the data, with its states after it
        ("name_size", "u1"),  # 0 if its mate's epiread has the name, or none was asked for
        ("flags", "u1"),  # the bits below
        ("mapq", "u1"),  # the lower of the two, if it has both mates
    ],
    align=True,
)
HAS_READ1 = 1
"""This flag is set if the span holds read 1."""
HAS_READ2 = 2
"""This flag is set if the span holds read 2."""
IS_OB = 4
"""This flag is set if the fragment's original strand is OB."""
HAS_REWRITTEN = 8
"""This flag is set if a read of the span was aligned anew, by way of an assembled haplotype."""
HAS_BOTH = HAS_READ1 | HAS_READ2
"""A read that can have no mate counts as both. An epiread with neither flag is outside the window or its targets."""
UNCONVERTED, CONVERTED, UNSEEN = range(3)
"""The states of a CpG in an epiread. `UNSEEN` means that the fragment does not count there."""


class Epireads(NamedTuple):
    """An `EPIREAD` row for each span of a pileup, in order of their starts.

    `data` holds each one's name and then its states, a byte each. No span is longer than `longest` bases.
    """

    rows: np.ndarray
    data: np.ndarray
    longest: int


class _Wanted(NamedTuple):
    start: int
    end: int
    targets: np.ndarray
    names: bool


def make_epireads(backend: Backend, window: Window, pileup: Pileup, cpgs: Array, names: bool) -> Epireads:
    """Return the epireads of a pileup's spans at the `CPG_COUNTS` rows `cpgs`, with the fragments' names if `names`."""
    wanted, count = _Wanted(window.start, window.end, backend.upload(window.targets), names), len(pileup.spans)
    rows, sizes = backend.empty(count, EPIREAD), backend.empty(count, np.int64)
    backend.launch(_describe_epireads, count, pileup, cpgs, wanted, rows, sizes)
    starts, size = backend.scan(sizes)
    epireads = Epireads(rows, backend.empty(size, np.uint8), pileup.longest)
    backend.launch(_fill_epireads, count, pileup, cpgs, starts, epireads)
    return epireads


@shared
def fragment_key(fragment: int, strand: int) -> int:
    """Return the key that both mates of a fragment share, from its id and its strand. It is never negative."""
    return wide(fragment) ^ wide(strand)


@shared
def _is_wanted(wanted: _Wanted, span: np.void) -> bool:
    """Return whether a span overlaps the window and comes within one base of a target.

    The extra base is allowed because a CpG with one base in a target is reported whole.
    """
    start, end = wide(span["start"]), wide(span["end"])
    return start < wanted.end and end > wanted.start and touches(wanted.targets, start - 1, end)


@shared
def _follows_its_mate(wanted: _Wanted, rows: np.ndarray, read: np.void) -> bool:
    """Return whether a read's mate has an earlier epiread of its own, which then holds the fragment's name."""
    mate = rows[max(read["mate"], 0)]
    is_joined = read["mate"] >= 0 and mate["group"] == read["group"] and read["end"] - mate["start"] <= REACH
    return bool(is_joined and mate["end"] < read["start"] and _is_wanted(wanted, mate))


@step
def _describe_epireads(
    share: Share, pileup: Pileup, cpgs: np.ndarray, wanted: _Wanted, rows: np.ndarray, sizes: np.ndarray
) -> None:
    data, reads, positions = pileup.reads.data, pileup.reads.rows, cpgs["position"]
    first = count_below(positions, pileup.spans[share.first]["start"])
    for index in range(share.first, share.end):
        span, row = pileup.spans[index], rows[index]
        read = reads[span["reads"][0]]
        while first < len(positions) and positions[first] < span["start"]:
            first += 1
        row["key"] = fragment_key(fragment_id(read), span["strand"])
        row["start"], row["end"] = span["start"], span["end"]
        row["insert"], row["first_cpg"] = abs(read_i32(data, read["record"] + INSERT)), first
        row["mapq"] = read["mapq"]
        row["flags"] = row["name_size"] = sizes[index] = 0
        if not _is_wanted(wanted, span):
            continue
        is_whole = span["reads"][1] >= 0 or not may_have_mate(read)
        row["flags"] = HAS_BOTH if is_whole else HAS_READ2 if is_read2(read["flag"]) else HAS_READ1
        row["flags"] |= IS_OB * (span["strand"] == OB) | HAS_REWRITTEN * source_of(read)
        if span["reads"][1] >= 0:
            row["flags"] |= HAS_REWRITTEN * source_of(reads[span["reads"][1]])
            row["mapq"] = min(read["mapq"], reads[span["reads"][1]]["mapq"])
        if wanted.names and not _follows_its_mate(wanted, reads, read):
            row["name_size"] = fragment_name_end(data, read["record"]) - read["record"] - NAME
        end = first
        while end < len(positions) and positions[end] + 1 < span["end"]:
            end += 1
        sizes[index] = row["name_size"] + end - first


@step
def _fill_epireads(share: Share, pileup: Pileup, cpgs: np.ndarray, starts: np.ndarray, epireads: Epireads) -> None:
    for index in range(share.first, share.end):
        span, row, first = pileup.spans[index], epireads.rows[index], starts[index]
        name, strand = pileup.reads.rows[span["reads"][0]]["record"] + NAME, wide(span["strand"])
        row["first"] = first
        for i in range(row["name_size"]):
            epireads.data[first + i] = pileup.reads.data[name + i]
        first += row["name_size"]
        for i in range(starts[index + 1] - first):
            position = wide(cpgs[row["first_cpg"] + i]["position"])
            own, partner = cell_at(pileup, span, position + strand), cell_at(pileup, span, position + 1 - strand)
            epireads.data[first + i] = _state(own, partner, strand)


@shared
def _state(own: int, partner: int, strand: int) -> int:
    """Return a fragment's state at a CpG, from its cells at its own strand's cytosine and at the CpG's other base.

    As in the paired counts of `CPG_COUNTS`, the cytosine must be unmasked and the other base unconverted.
    """
    if own & MASKED or base_of(partner) != unconverted_base(1 - strand):
        return UNSEEN
    base = base_of(own)
    return CONVERTED if base == converted_base(strand) else UNCONVERTED if base == unconverted_base(strand) else UNSEEN
