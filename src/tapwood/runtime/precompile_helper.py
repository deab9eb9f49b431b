"""Compile kernels for `precompile`, which runs this file by its path so that both use the same package."""

import gc
import importlib.util
import os
import pkgutil
import sys
from pathlib import Path


def compile_listed(capability: str) -> None:
    """Compile the entries whose two-byte numbers come on standard input, until they end or the parent is killed."""
    from tapwood.runtime.cuda_backend import machine_code
    from tapwood.runtime.precompile import read_list
    from tapwood.runtime.signatures import type_from

    entries, parent = read_list(), os.getppid()
    while os.getppid() == parent and (number := os.read(0, 2)):
        entry = entries[int.from_bytes(number)]
        kernel, signature = pkgutil.resolve_name(entry.kernel), tuple(map(type_from, entry.types))
        if entry.for_cuda:
            machine_code(kernel, signature, capability)
        else:
            getattr(kernel, "on_cpu", kernel).compile(signature)


if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("tapwood", Path(__file__).parents[1] / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules["tapwood"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["tapwood"])
    from tapwood.runtime.process import tune_process

    tune_process()
    gc.disable()
    compile_listed(sys.argv[1])
