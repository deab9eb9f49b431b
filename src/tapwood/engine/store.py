"""Keep products in files between jobs, a record for each window. The format is internal."""

import contextlib
import functools
import itertools
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tapwood.engine.loop import Process, Sink
from tapwood.engine.result import Result
from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.evidence.clusters import CLUSTER, Clusters
from tapwood.evidence.layout import CPG_COUNTS, SITE, Observations
from tapwood.evidence.segments import SEGMENT
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.window import Window
from tapwood.genotyping.likelihoods import GENOTYPES
from tapwood.genotyping.reference_confidence import RUN
from tapwood.model.examples import MARK
from tapwood.reads.depths import PART
from tapwood.runtime.array_files import ArrayFile
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import Workers

_BYTES, _INTEGERS, _PAIRS = np.dtype("u1"), np.dtype("i8"), np.dtype(("i8", (2,)))
_TABLE = np.dtype(("f4", (len(FEATURE_NAMES),)))
_DTYPES: dict[str, list[np.dtype]] = {
    "window": [_BYTES, _INTEGERS, _PAIRS],
    "read_counts": [_INTEGERS],
    "callable_runs": [_PAIRS],
    "genotyped_bins": [np.dtype("?")],
    "target_parts": [PART],
    "reference_runs": [RUN],
    "sites": [SITE],
    "alleles": [ALLELE, _BYTES],
    "cpgs": [CPG_COUNTS],
    "clusters": [CLUSTER, _INTEGERS, SEGMENT, _BYTES],
    "observations": [_INTEGERS, _INTEGERS],
    "fragment_ids": [_INTEGERS],
    "costs": [np.dtype(("i4", (GENOTYPES,)))],
    "features": [_TABLE],
    "probabilities": [np.dtype("f8")],
}
"""The arrays of each product that can be stored."""

EXAMPLES = ArrayFile([_TABLE, MARK, _PAIRS])


class Store:
    """One kind of file, by the products that it holds."""

    def __init__(self, *products: str) -> None:
        self.products = ("window", *products)
        self._owners = [name for name in self.products for _ in _DTYPES[name]]
        self._file = ArrayFile([dtype for name in self.products for dtype in _DTYPES[name]])

    @contextlib.contextmanager
    def sink(self, path: Path, without: Collection[str] = ()) -> Iterator[Sink]:
        """The products `without` are left empty."""
        with self._file.writer(path) as file:
            yield _StoreSink(self, file, [name for name in self.products if name not in without])

    def encode(self, products: Mapping[str, Any]) -> bytes:
        return self._file.encode([array for name in self.products for array in _to_arrays(products.get(name, []))])

    def read(self, paths: Sequence[Path], needs: Collection[str], workers: Workers | None) -> Iterator[dict[str, Any]]:
        """The needed products of each window. The others are not inflated."""
        skip = [place for place, name in enumerate(self._owners) if name not in needs]
        for record in itertools.chain.from_iterable(self._file.read(path, workers, skip) for path in paths):
            arrays = iter(record)
            grouped = {name: list(itertools.islice(arrays, len(_DTYPES[name]))) for name in self.products}
            yield {name: _from_arrays(name, some) for name, some in grouped.items() if name in needs}


EVIDENCE = Store(
    *("read_counts", "callable_runs", "genotyped_bins", "target_parts", "reference_runs"),
    *("sites", "alleles", "cpgs", "clusters", "observations", "fragment_ids"),
)
FOR_PHASING = ("fragment_ids",)
"""These do not compress, and double the evidence."""
FOR_GVCF = ("reference_runs",)
FEATURES = Store("alleles", "costs", "features")
SCORES = Store("costs", "probabilities")


class StoreSource:
    """Files of one or more kinds that hold the same windows. Each kind has a list of files, read one after another."""

    volume = 0

    def __init__(self, files: Mapping[Store, Sequence[Path]]) -> None:
        self._files = files
        self.gives: Collection[str] = {name for store in files for name in store.products}

    def results(self, workers: Workers, needs: Collection[str], process: Process) -> Iterator[Result]:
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
    kinds: dict[str, Any] = {"alleles": Alleles, "clusters": Clusters, "observations": Observations}
    return kinds[name](*arrays) if name in kinds else arrays[0]
