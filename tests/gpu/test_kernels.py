"""Every step as a Numba-CUDA kernel, without a GPU."""

import re
import types
from pathlib import Path

import gpu_stand_in
import numba
from gpu_checks import small_sample

import tapwood
from tapwood.runtime.cuda_backend import cuda, cuda_kernel


def test_every_step_compiles_without_fused_or_approximate_arithmetic(tmp_path, monkeypatch):
    gpu_stand_in.stand_in(monkeypatch.setattr)
    monkeypatch.setattr(gpu_stand_in.StandIn, "launches", launches := {})
    small_sample(tmp_path)
    sources = "".join(path.read_text() for path in Path(tapwood.__file__).parent.rglob("*.py"))
    defined = re.findall(r"@(?:step|team_step\(\w+\))\ndef (\w+)", sources)
    assert sorted(step.function.__name__ for step in launches) == sorted(defined)

    gpu = types.SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: gpu)
    for step, arguments in launches.items():
        ptx, _ = cuda.compile_ptx(cuda_kernel(step).py_func, (numba.int64, numba.typeof(arguments)), cc=(9, 0))
        assert ".entry" in ptx
        assert not any(instruction in ptx for instruction in ("fma.", "div.approx", "div.full"))
        assert ("atom." in ptx) == (step.function.__name__ in ("_view", "_fill_spans"))
