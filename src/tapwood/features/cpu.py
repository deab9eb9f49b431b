"""The CPU twin of the features stage."""

from tapwood.features.likelihood import Tables
from tapwood.features.site import Scratch, Work, describe_allele, weigh_site
from tapwood.jit import kernel


class CpuRunner:
    """Fills a `Work` in place."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def run(self, work: Work) -> None:
        _run(work, Scratch.zeros(work), self._tables)


@kernel
def _run(work: Work, scratch: Scratch, tables: Tables) -> None:
    for index in range(len(work.sites)):
        weigh_site(work, scratch, tables, index)
    for index in range(len(work.alleles)):
        describe_allele(work, scratch, index)
