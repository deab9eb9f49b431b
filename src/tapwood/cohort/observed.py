"""Observe one sample at all alleles of a union, and keep the result in a file with a record for each block.

What a sample shows at an allele does not depend on the other alleles of the list. So when the union grows, the
earlier file gives the old alleles, and the reads are read only around the new ones.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.cohort.inheritance import SURE_GQ
from tapwood.cohort.union import Block, read_union
from tapwood.engine.loop import Collector
from tapwood.engine.products import BYTES, INTEGERS, Result
from tapwood.engine.recipe import Recipe, needed
from tapwood.engine.sample_run import SampleRun
from tapwood.evidence.given import GivenAlleles
from tapwood.evidence.keys import find_keys, keys_of, positions_of
from tapwood.genome.regions import Regions
from tapwood.genotyping.copies import COPIES, unobserved_copies
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.model.file import model_hash
from tapwood.phasing.known_phase import genotype_keys
from tapwood.qc.controls import Rate
from tapwood.runtime.array_files import ArrayFile
from tapwood.runtime.arrays import joined
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_OBSERVED = ArrayFile([BYTES, INTEGERS, COPIES])
"""This kind of file starts with a record that holds only a `_stamp`. Each other has a block's contig, keys and rows."""
_NEAR = 500
"""The reads are called over this many bases on each side of a new allele, so that neighbours share a region."""

_MOST_ABSENT = 0.1
"""A sample's reads surely lack under this share of its own calls. They lack about a third of a stranger's."""


class _Seen(NamedTuple):
    """One contig's observed alleles: their keys, in order, and their `COPIES` rows."""

    keys: np.ndarray
    rows: np.ndarray


_NOTHING = _Seen(np.zeros(0, np.int64), np.zeros(0, COPIES))


def observe_union(run: SampleRun, union: Path, called: Mapping[str, GivenAlleles], output: Path) -> None:
    """Write what a sample shows at each allele of a union, keeping what an earlier `output` knows of them.

    `called` are the alleles that the sample is said to have. Its reads must bear them out.
    """
    stamp, haploid = _stamp(run), haploid_regions(run.reference, run.calling)
    earlier = _read_earlier(output, stamp)
    new = _observe(run, _unseen(union, earlier, run.regions))
    _check_called(run, called, earlier, new)
    with _OBSERVED.writer(output) as file:
        file.write(_OBSERVED.encode([np.frombuffer(stamp, BYTES), *_NOTHING]))
        for contig, keys, _ in read_union(union):
            rows = unobserved_copies(2 - haploid.contains(contig, positions_of(keys)))
            for seen in (earlier.get(contig, _NOTHING), new.get(contig, _NOTHING)):
                places = find_keys(seen.keys, keys)
                rows[places >= 0] = seen.rows[places[places >= 0]]
            file.write(_OBSERVED.encode([np.frombuffer(contig.encode(), BYTES), keys, rows]))


def read_observed(
    union: Path, observed: Sequence[Path], first: int = 0, end: int | None = None
) -> Iterator[tuple[Block, np.ndarray]]:
    """Yield a range of a union's blocks, each with a table of `COPIES` rows in the shape (alleles, samples)."""
    readers = [_OBSERVED.read(path, first=first + 1) for path in observed]
    for block in itertools.islice(read_union(union, first), None if end is None else end - first):
        table = np.empty((len(block.keys), len(readers)), (np.void, COPIES.itemsize))
        for column, (path, reader) in enumerate(zip(observed, readers, strict=True)):
            _, keys, rows = next(reader, [_NOTHING.keys, *_NOTHING])
            if not np.array_equal(keys, block.keys):
                raise TapwoodError(f"{path}: damaged, or not of the alleles in {union}; delete it and run again")
            table[:, column] = rows.view(table.dtype)
        yield block, table.view(COPIES)


def _check_called(run: SampleRun, called: Mapping[str, GivenAlleles], *observed: dict[str, _Seen]) -> None:
    """Refuse another person's calls, which would leave the sample's own alleles out of the union."""
    present = absent = 0
    for contig, seen in (item for some in observed for item in some.items() if item[0] in called):
        costs = seen.rows["pl"][np.isin(seen.keys, keys_of(called[contig]))]
        lead = costs[:, 0] - costs[:, 1:].min(axis=1)
        present, absent = present + int((lead >= SURE_GQ).sum()), absent + int((lead <= -SURE_GQ).sum())
    if Rate(present, absent).exceeds(_MOST_ABSENT):
        raise TapwoodError(
            f"{run.alignments.label}: lacks {absent / (present + absent):.0%} of the alleles in its called_vcf, which "
            "must be another individual's; correct the sheet"
        )


def _stamp(run: SampleRun) -> bytes:
    """Return a hash of all that a sample's rows depend on."""
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in (*run.reads, needed(run.fasta))]
    regions = {contig: hashlib.sha256(run.regions[contig].tobytes()).digest() for contig in run.regions}
    facts = files, regions, run.profile, model_hash(run.model_file), run.parse, run.rates, run.calling
    return hashlib.sha256(repr(facts).encode()).digest()


def _read_earlier(path: Path, stamp: bytes) -> dict[str, _Seen]:
    """Return an earlier file's rows by contig, or none if it is missing, damaged or has another stamp."""
    with contextlib.suppress(TapwoodError, StopIteration):
        records = _OBSERVED.read(path)
        if next(records)[0].tobytes() == stamp:
            by_contig = itertools.groupby(records, lambda record: record[0].tobytes().decode())
            return {contig: _joined([_Seen(*record[1:]) for record in some]) for contig, some in by_contig}
    return {}


def _unseen(union: Path, earlier: dict[str, _Seen], regions: Regions) -> dict[str, GivenAlleles]:
    """Return the alleles of a union that lie in the regions and have not been observed."""
    found = {}
    for contig, blocks in itertools.groupby(read_union(union), lambda block: block.contig):
        seen, parts = earlier.get(contig, _NOTHING).keys, []
        for _, keys, alleles in blocks:
            is_new = (find_keys(seen, keys) < 0) & regions.contains(contig, positions_of(keys))
            parts.append(alleles.take(np.flatnonzero(is_new)))
        if len((unseen := GivenAlleles.join(parts)).rows):
            found[contig] = unseen
    return found


def _observe(run: SampleRun, given: dict[str, GivenAlleles]) -> dict[str, _Seen]:
    """Return the rows of those alleles that have reads near them."""
    log.info("observing %s new alleles", f"{sum(len(some.rows) for some in given.values()):,}")
    if not given:
        return {}
    run = dataclasses.replace(run, given=given)
    around = Regions({contig: some.rows["position"][:, None] + [-_NEAR, _NEAR] for contig, some in given.items()})
    recipe, parts = run.engine.recipe, defaultdict(list)
    needs = "copies", *["phased_records"] * run.calling.phase
    sink = Collector(functools.partial(_seen_in, recipe), *needs)
    run.feed([sink], run.read(run.regions & around))
    for contig, seen in sink.found:
        parts[contig].append(seen)
    return {contig: _joined(some) for contig, some in parts.items()}


def _seen_in(recipe: Recipe, result: Result) -> tuple[str, _Seen]:
    """Return a window's contig and its rows, with the phase of the sample's own reads if the recipe asks for it."""
    keys, rows = keys_of(recipe.given_in(result.window)), result.copies
    if recipe.calling.phase:
        calls = result.phased_records.calls
        numbers = np.flatnonzero(calls["phase_set"])
        places = find_keys(keys, genotype_keys(calls, result.phased_records.alleles, numbers))
        index, copy = np.nonzero(places >= 0)
        rows["phase_set"][places[index, copy]] = calls["phase_set"][numbers[index]]
        rows["haplotype"][places[index, copy]] = copy ^ calls["is_flipped"][numbers[index]]
    return result.window.contig, _Seen(keys, rows)


def _joined(parts: list[_Seen]) -> _Seen:
    return _Seen(*map(joined, zip(*parts, strict=True)))
