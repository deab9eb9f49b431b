"""The features stage on the GPU: a thread for each site, then a thread for each allele."""

import threading

import numba

from tapwood.device import numba_cuda
from tapwood.features.likelihood import Tables
from tapwood.features.site import Scratch, Work, describe_allele, weigh_site
from tapwood.jit import cached

cuda = numba_cuda()
# A small region cannot fill a card, and its user cannot help that.
numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

_BLOCK = 32
_LAUNCHING = threading.Lock()  # a kernel's first launch loads it, and numba-cuda fails if two threads do that at once


@cached
@cuda.jit
def weigh_sites(work: Work, scratch: Scratch, tables: Tables) -> None:
    index = cuda.grid(1)
    if index < len(work.sites):
        weigh_site(work, scratch, tables, index)


@cached
@cuda.jit
def describe_alleles(work: Work, scratch: Scratch) -> None:
    index = cuda.grid(1)
    if index < len(work.alleles):
        describe_allele(work, scratch, index)


class GpuRunner:
    """Fills a `Work` that lies on the host. Each calling thread has its own stream."""

    def __init__(self, tables: Tables) -> None:
        self._tables = Tables(*(cuda.to_device(table) for table in tables))
        self._local = threading.local()

    def run(self, work: Work) -> None:
        if not hasattr(self._local, "stream"):
            self._local.stream = cuda.stream()
        stream = self._local.stream
        on_device = Work(*(cuda.to_device(array, stream) for array in work))
        scratch = Scratch(*(cuda.to_device(array, stream) for array in Scratch.zeros(work)))
        with _LAUNCHING:
            weigh_sites[-(-len(work.sites) // _BLOCK), _BLOCK, stream](on_device, scratch, self._tables)
            describe_alleles[-(-len(work.alleles) // _BLOCK), _BLOCK, stream](on_device, scratch)
        for name in ("alleles", "likelihoods", "rows"):
            getattr(on_device, name).copy_to_host(getattr(work, name), stream)
        stream.synchronize()
