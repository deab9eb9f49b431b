"""Make pileups: restore reads, join mates into spans, give each span its cells, and have them filled."""

import copy

import numpy as np

from tapwood.genome.reference import Reference
from tapwood.genome.window import ASSEMBLY_REACH
from tapwood.reads.filter import ReadFilter
from tapwood.reads.laying import lay_bases
from tapwood.reads.molecules import molecule_key
from tapwood.reads.pileup import NOISE, SPAN, Pileup, ReferenceSlice
from tapwood.reads.restore import restore_reads
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import is_read2
from tapwood.reads.view import Reads
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.errors import NotForGpuError
from tapwood.runtime.jit import shared

LONGEST_SPAN_ON_GPU = 1 << 16
"""The most bases in a span on the GPU. One long span slows every thread, since each searches as far back as the longest
span reaches.
"""
_MOST_SPANS = 4
"""A molecule has at most this many spans, which is two for each strand."""
_READ_REACH = 2000 + ASSEMBLY_REACH
"""The bases of reference that are fetched on each side of the range, so that short reads need no second fetch. It
exceeds that of assembly by twice `RESTORING_REACH` and a read, as far as the search for an unmapped read can go.
"""


class Piler:
    """Restores and piles up the reads that overlap one range of the reference, whose bases it fetches once."""

    def __init__(self, reference: Reference, contig: str, start: int, end: int, settings: ParseSettings) -> None:
        self._reference, self._contig, self._start, self._end, self.settings = reference, contig, start, end, settings
        self.around = self._fetch(_READ_REACH)
        """The range's bases, and those that its reads may reach."""

    @property
    def stretch(self) -> ReferenceSlice:
        """The slice of the reference that has only the range's own bases."""
        return ReferenceSlice(self._start, self.around.bases[_READ_REACH:-_READ_REACH])

    def on(self, backend: Backend) -> "Piler":
        """Return a copy whose bases are on a back end's device, so that they need not be uploaded for each use."""
        moved = copy.copy(self)
        moved.around = backend.upload(self.around)
        return moved

    def restore(self, backend: Backend, reads: Reads, keep: ReadFilter) -> tuple[Reads, np.ndarray]:
        """Run `restore_reads` on reads whose mates are paired, and return its result, which may have no reads."""
        return restore_reads(backend, reads, keep, backend.upload(self.around), self.settings)

    def pile_up(self, backend: Backend, reads: Reads, cigars: Array | None = None) -> Pileup:
        """Return the pileup of one or more restored reads, sorted by their starts. `cigars` are any rewritten ones."""
        lengths, leads = backend.empty(len(reads.rows), np.int64), backend.empty(len(reads.rows), np.bool_)
        backend.launch(_measure_spans, len(lengths), reads.rows, lengths, leads)
        leaders, longest = backend.nonzero(leads), backend.largest(lengths)
        if backend.is_gpu and longest > LONGEST_SPAN_ON_GPU:
            raise NotForGpuError(f"a fragment spans more than {LONGEST_SPAN_ON_GPU:,} bases")
        first_cells, size = backend.scan(lengths)
        spans = backend.empty(len(leaders), SPAN)
        backend.launch(_describe_spans, len(spans), reads.rows, leaders, first_cells, spans)

        if self.settings.has_molecules:
            keys = backend.empty(len(spans), np.int64)
            backend.launch(_list_molecules, len(spans), reads.rows, spans, keys)
            order = backend.argsort(keys)
            backend.launch(_find_twins, len(spans), backend.take(keys, order), order, spans)

        reference = backend.upload(
            self.around if (reach := longest + ASSEMBLY_REACH) < _READ_REACH else self._fetch(reach + 1)
        )
        cells, noise = backend.empty(size, np.uint16), backend.zeros(len(reads.rows), NOISE)
        both = reads.data, reads.data if cigars is None else cigars
        pileup = Pileup(reads, reference, spans, longest, cells, noise, self.settings.converts_outside_cpgs, both)
        lay_bases(backend, pileup, self.settings)
        return pileup

    def _fetch(self, reach: int) -> ReferenceSlice:
        start = self._start - reach
        return ReferenceSlice(start, self._reference.fetch(self._contig, start, self._end + reach))


@shared
def _mate_in_span(rows: np.ndarray, index: int) -> int:
    """Return the row of the read's mate if the two overlap or abut, or else the read's own row."""
    row, other = rows[index], rows[index]["mate"]
    together = other >= 0 and max(row["start"], rows[other]["start"]) <= min(row["end"], rows[other]["end"])
    return other if together else index


@step
def _measure_spans(share: Share, rows: np.ndarray, lengths: np.ndarray, leads: np.ndarray) -> None:
    """Mark each read that leads a span, and give it the span's length. Any other read gets a length of 0.

    The earlier of two mates leads their span, so that spans keep the rows' order.
    """
    for index in range(share.first, share.end):
        other = _mate_in_span(rows, index)
        leads[index] = index <= other
        lengths[index] = max(rows[index]["end"], rows[other]["end"]) - rows[index]["start"] if index <= other else 0


@step
def _describe_spans(
    share: Share, rows: np.ndarray, leaders: np.ndarray, first_cells: np.ndarray, spans: np.ndarray
) -> None:
    for number in range(share.first, share.end):
        span, index = spans[number], leaders[number]
        row, other = rows[index], _mate_in_span(rows, index)
        span["cells"], span["twin"], span["strand"] = first_cells[index], -1, row["strand"]
        span["start"], span["end"] = row["start"], max(row["end"], rows[other]["end"])
        if other == index:
            span["reads"][0], span["reads"][1] = index, -1
        else:
            span["reads"][0], span["reads"][1] = (other, index) if is_read2(row["flag"]) else (index, other)


@step
def _list_molecules(share: Share, rows: np.ndarray, spans: np.ndarray, keys: np.ndarray) -> None:
    for number in range(share.first, share.end):
        keys[number] = molecule_key(rows[spans[number]["reads"][0]]["fragment"])


@step
def _find_twins(share: Share, keys: np.ndarray, order: np.ndarray, spans: np.ndarray) -> None:
    """Set each span's `twin`. `order` has the spans' numbers in the order of their molecules' `keys`."""
    for place in range(share.first, share.end):
        span, most = spans[order[place]], 0
        for near in range(max(place + 1 - _MOST_SPANS, 0), min(place + _MOST_SPANS, len(keys))):
            other = spans[order[near]]
            overlap = min(span["end"], other["end"]) - max(span["start"], other["start"])
            if keys[near] == keys[place] and other["strand"] != span["strand"] and overlap > most:
                span["twin"], most = order[near], overlap
