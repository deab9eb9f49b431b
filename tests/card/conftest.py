import importlib.util
import types

import pytest

from tapwood.model.scoring import Scorer
from tapwood.pipeline import call

collect_ignore_glob = [] if importlib.util.find_spec("numba_cuda") else ["test_*"]
ON_CARD = [pytest.param(kind, marks=pytest.mark.gpu) for kind in ("pooled", "exact")]


@pytest.fixture(params=["host", *ON_CARD])
def card(request, monkeypatch):
    """The GPU's path: on a stand-in, on the card, and there with an allocation an array, for compute-sanitizer."""
    from tapwood.pipeline import on_card

    if request.param == "host":
        import host_lane

        host_lane.stand_in(monkeypatch.setattr)
        monkeypatch.setattr(call, "choose_device", lambda request: request)
        monkeypatch.setattr(call, "describe_device", lambda device, _: device)
        monkeypatch.setattr(call, "Scorer", lambda model, _: Scorer(model, "cpu"))
        monkeypatch.setattr(on_card, "free_memory", lambda: 1 << 36)
        monkeypatch.setattr(on_card, "nvcomp_problem", lambda: None)
    elif problem := on_card.nvcomp_problem():
        pytest.skip(problem)
    if request.param == "exact":
        import cupy

        def malloc(size):
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

        pool = types.SimpleNamespace(malloc=malloc, set_limit=lambda _: None)
        monkeypatch.setattr(cupy.cuda, "MemoryPool", lambda: pool)
    return request.param
