"""Compile what a run will need on all its cores, once the cache turns out to lack some of it.

Numba compiles one kernel at a time in a process, and learns a kernel's types only when it is called. So `kernels.json`
lists them ahead, the slowest first, and other processes work through that list. It is only a hint: the run itself
compiles whatever they have not begun, and waits for what they have.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

LIST = Path(__file__).with_name("kernels.json")
_HELPER = Path(__file__).with_name("precompile_helper.py")
_MOST_PROCESSES = 16  # No more processes compile at once, since each takes about 0.3 GB.


class Entry(NamedTuple):
    kernel: str
    """The kernel is named as `module:function`."""
    for_cuda: bool
    uses: dict[str, str]
    """This gives, for each device, the first of a run's products that needs the kernel."""
    types: list[Any]


class _Plan(NamedTuple):
    products: Collection[str]
    capability: str
    processes: int


_plan = _Plan((), "", 1)
_begun: set[int] = set()
_LOCK = threading.Lock()


def expect(products: Collection[str], capability: str, processes: int) -> None:
    """Record which products the run will make, and how many processes may compile for them.

    `capability` is the GPU's compute capability, or "" on the CPU. Nothing is compiled until `note_missing` is called.
    """
    global _plan
    _plan = _Plan(products, capability, processes)


def note_missing(kernel: str) -> None:
    """Report that the cache lacks a kernel. If the run expects it, start compiling all that the run expects."""
    with _LOCK:
        wanted = {number: entry for number, entry in _entries(_plan).items() if number not in _begun}
        if all(entry.kernel != kernel for entry in wanted.values()):
            return
        if not _begun:
            log.info("compiling kernels, which only a first run does; tapwood doctor --compile can do it ahead")
        _begun.update(wanted)
    _start(list(wanted), _plan._replace(processes=_plan.processes - 1))


def compile_all(capability: str, processes: int) -> int | None:
    """Compile every kernel for the CPU, and for a GPU of this compute capability unless that is "".

    It returns the number of kernels, or None if any failed.
    """
    numbers = [number for number, entry in enumerate(read_list()) if capability or "cpu" in entry.uses]
    statuses = [helper.wait() for helper in _start(numbers, _Plan((), capability, processes))]
    return None if any(statuses) else len(numbers)


def read_list() -> list[Entry]:
    return [Entry(*fields) for fields in json.loads(LIST.read_text())]


def _entries(plan: _Plan) -> dict[int, Entry]:
    device = "gpu" if plan.capability else "cpu"
    return {number: entry for number, entry in enumerate(read_list()) if entry.uses.get(device) in plan.products}


def _start(numbers: list[int], plan: _Plan) -> list[subprocess.Popen[bytes]]:
    """Start and return the processes that compile the entries with these numbers.

    They share a pipe, from which each takes the next number when it is free.
    """
    source, sink = os.pipe()
    os.write(sink, b"".join(number.to_bytes(2) for number in numbers))
    os.close(sink)
    isolation = "-I" if sys.flags.isolated else "-P"
    command, quiet = [sys.executable, isolation, str(_HELPER), plan.capability], subprocess.DEVNULL
    helpers = [
        subprocess.Popen(command, stdin=source, stdout=quiet, stderr=quiet)
        for _ in range(min(plan.processes, len(numbers), _MOST_PROCESSES))
    ]
    os.close(source)
    for helper in helpers:
        atexit.register(helper.wait)
        atexit.register(helper.kill)
    return helpers
