"""Join the sites of several windows for one trip to the device, and share out what comes back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tapwood.engine.products import Result
from tapwood.evidence.alleles import join_alleles
from tapwood.evidence.layout import Observations
from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.threads import in_batches

_ALLELES = 24_000
"""A batch is full at this many alleles."""
_WINDOWS = 24
"""A batch is full at this many windows, however few alleles they have."""
_VOLUME = 96 << 20
"""A batch is full at this many compressed bytes of reads, since deep windows hold much besides their alleles."""


def batches_of(results: Iterable[Result], is_waiting: Callable[[Result], bool]) -> Iterator[list[Result]]:
    """Group consecutive windows into batches that are worth a trip to the device.

    Batches stay small where candidates are few. A window that is not waiting for the device ends its batch.
    """

    def size(result: Result) -> int:
        if not is_waiting(result):
            return _ALLELES
        return len(result.alleles.rows) + max(_ALLELES // _WINDOWS, _ALLELES * result.window.volume // _VOLUME)

    return in_batches(results, size, _ALLELES)


def join(parts: Sequence[Result], products: Iterable[str]) -> dict[str, Any]:
    """Join the windows' alleles, and those of the named products that they have, as if they were one window's.

    Only sites, observations and features can be joined. Their indexes are shifted to fit.
    """
    present = vars(parts[0]).keys() & products
    whole: dict[str, Any] = {"alleles": join_alleles([part.alleles for part in parts])}
    if "sites" in present:
        whole["sites"] = joined([part.sites for part in parts])
        allele_counts = [len(part.alleles.rows) for part in parts]
        whole["sites"]["first_allele"] += offsets(allele_counts, [len(part.sites) for part in parts])
    if "observations" in present:
        starts, words = zip(*(part.observations for part in parts), strict=True)
        ends = joined([some[1:] for some in starts]) + offsets(list(map(len, words)), [len(s) - 1 for s in starts])
        whole["observations"] = Observations(np.append(0, ends), joined(words))
    if "features" in present:
        whole["features"] = np.concatenate([part.features for part in parts])
    return whole


def share_out(name: str, by_site: bool, whole: np.ndarray, parts: Sequence[Result]) -> None:
    """Give each window its rows of a joined product.

    It has a row for each site if `by_site`, or else for each allele.
    """
    sizes = [part.alleles.site_count if by_site else len(part.alleles.rows) for part in parts]
    for part, rows in zip(parts, np.split(whole, np.cumsum(sizes)[:-1]), strict=True):
        setattr(part, name, rows)
