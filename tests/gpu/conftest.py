import importlib.util
import types

import pytest

from tapwood.hts.nvcomp import nvcomp_problem

collect_ignore_glob = [] if importlib.util.find_spec("numba_cuda") else ["test_*"]
REAL = [pytest.param(kind, marks=pytest.mark.gpu) for kind in ("pooled", "exact")]


@pytest.fixture(params=["host", *REAL])
def gpu(request, monkeypatch):
    """The GPU's path: on a stand-in, on the GPU, and there with an allocation an array, for compute-sanitizer."""
    if request.param == "host":
        import gpu_stand_in

        gpu_stand_in.stand_in(monkeypatch.setattr)
    elif problem := nvcomp_problem():
        pytest.skip(problem)
    if request.param == "exact":
        import cupy

        def malloc(size):
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

        pool = types.SimpleNamespace(malloc=malloc, set_limit=lambda _: None, free_all_blocks=lambda: None)
        monkeypatch.setattr(cupy.cuda, "MemoryPool", lambda: pool)
    return request.param
