"""Keep products in files between jobs, a record for each window. The format is internal."""

import contextlib
import functools
import itertools
import json
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tapwood.engine.loop import Process, Sink
from tapwood.engine.products import BYTES, INTEGERS, PAIRS, Product, Result
from tapwood.engine.stages import PRODUCTS
from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.genome.window import Window
from tapwood.model.examples import MARK
from tapwood.phasing.known_phase import KNOWN, KnownPhase, PhaseFile
from tapwood.runtime.array_files import ArrayFile
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import Workers

EXAMPLES = ArrayFile([*PRODUCTS["features"].stored_as, MARK, PAIRS])
"""This kind of file holds labelled feature rows."""
_GIVEN = ArrayFile([BYTES, GIVEN_ALLELE, BYTES])
"""This kind of file holds given alleles, with a record for each contig: its name, its rows and their bases."""
_PHASE = ArrayFile([BYTES, INTEGERS, KNOWN, np.dtype("i4")])
"""This kind holds a `PhaseFile`: a record with the parents' names as JSON, and then each contig's name and phase."""


class Store:
    """A store is one kind of file, defined by the products that it holds.

    The `optional` products are large, and are left empty unless they are asked for.
    """

    def __init__(self, *products: str, optional: Sequence[str] = ()) -> None:
        self._always, self.products = ("window", *products), ("window", *products, *optional)
        self._owners = [name for name in self.products for _ in PRODUCTS[name].stored_as]
        self._file = ArrayFile([dtype for name in self.products for dtype in PRODUCTS[name].stored_as])

    @contextlib.contextmanager
    def sink(self, path: Path, optional: Sequence[str] = ()) -> Iterator[Sink]:
        """Open a file, and give the sink that writes it, with those of its optional products that are named."""
        with self._file.writer(path) as file:
            yield _StoreSink(self, file, (*self._always, *optional))

    def encode(self, products: Mapping[str, Any]) -> bytes:
        """Return one window's record. A product that is not in `products` is stored empty."""
        return self._file.encode([array for name in self.products for array in _to_arrays(products.get(name, []))])

    def read(self, paths: Sequence[Path], needs: Collection[str], workers: Workers | None) -> Iterator[dict[str, Any]]:
        """Yield the needed products of each window in the files, by name. The other products are not inflated."""
        skip = [place for place, name in enumerate(self._owners) if name not in needs]
        for record in itertools.chain.from_iterable(self._file.read(path, workers, skip) for path in paths):
            arrays = iter(record)
            grouped = {name: list(itertools.islice(arrays, len(PRODUCTS[name].stored_as))) for name in self.products}
            yield {name: _from_arrays(name, some) for name, some in grouped.items() if name in needs}


EVIDENCE = Store(
    *("read_counts", "callable_runs", "genotyped_bins", "target_parts"),
    *("sites", "alleles", "cpgs", "cpg_confidence", "clusters", "observations", "mitochondrial_observations"),
    optional=("fragment_ids", "reference_runs", "cytosine_counts", "given_calls"),
)
"""The workflow's `parse` job stores these products, which only the reads can give."""
FEATURES = Store("alleles", "costs", "features")
"""The workflow's `features` job stores these products."""
SCORES = Store("costs", "probabilities", "disputes")
"""The workflow's `score` job stores these products."""


def write_given(path: Path, given: Mapping[str, GivenAlleles]) -> None:
    """Store a list's alleles, so that the jobs of each sample need no VCF reader."""
    with _GIVEN.writer(path) as file:
        file.writelines(_GIVEN.encode([np.frombuffer(name.encode(), BYTES), *some]) for name, some in given.items())


def read_given(path: Path | None) -> dict[str, GivenAlleles]:
    """Return the alleles that `write_given` stored, or none if there is no file."""
    return {name.tobytes().decode(): GivenAlleles(*some) for name, *some in (_GIVEN.read(path) if path else ())}


def write_phase(path: Path, found: PhaseFile) -> None:
    """Store what a phased VCF says of a sample, so that its jobs need no VCF reader."""
    with _PHASE.writer(path) as file:
        for name, known in [(json.dumps(found.parents), found.on("")), *found.contigs.items()]:
            file.write(_PHASE.encode([np.frombuffer(name.encode(), BYTES), *known]))


def read_stored_phase(path: Path | None) -> PhaseFile:
    """Return the phase that `write_phase` stored, or none if there is no file."""
    if not path:
        return PhaseFile()
    (parents, _), *contigs = [(name.tobytes().decode(), KnownPhase(*known)) for name, *known in _PHASE.read(path)]
    return PhaseFile(dict(contigs), tuple(json.loads(parents)))


class StoreSource:
    """This source reads files of one or more kinds that hold the same windows.

    Each kind has a list of files, which are read one after another. A product that several kinds hold is read from the
    first.
    """

    volume = 0

    def __init__(self, files: Mapping[Store, Sequence[Path]]) -> None:
        self._files = files
        self.gives: Collection[str] = {name for store in files for name in store.products}

    def results(self, workers: Workers, needs: Mapping[str, Product], process: Process) -> Iterator[Result]:
        readers, unread = [], {"window", *needs}
        for store, paths in self._files.items():
            readers.append(store.read(paths, unread, workers))
            unread = unread.difference(store.products)
        for parts in zip(*readers, strict=True):
            yield process(CPU, functools.partial(Result, **ChainMap(*parts)))


class _StoreSink(Sink):
    def __init__(self, store: Store, file: BinaryIO, needs: Collection[str]) -> None:
        self._store, self._file, self.needs = store, file, needs

    def prepare(self, result: Result) -> bytes:
        return self._store.encode({name: getattr(result, name) for name in self.needs})

    def add(self, window: Window, prepared: bytes) -> None:
        self._file.write(prepared)


def _to_arrays(product: Any) -> Sequence[np.ndarray]:
    if isinstance(product, Window):
        name = np.frombuffer(product.contig.encode(), np.uint8)
        return name, np.array([product.start, product.end, product.volume]), product.targets
    return product if isinstance(product, tuple) else [product]


def _from_arrays(name: str, arrays: list[np.ndarray]) -> Any:
    if name == "window":
        start, end, volume = arrays[1].tolist()
        return Window(arrays[0].tobytes().decode(), start, end, arrays[2], volume)
    rebuild = PRODUCTS[name].rebuilt_by
    return rebuild(*arrays) if rebuild else arrays[0]
