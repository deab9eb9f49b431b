"""Every step as a Numba-CUDA kernel, without a GPU."""

import re
from pathlib import Path
from unittest import mock

import gpu_stand_in
from gpu_checks import small_sample

import tapwood
from tapwood.runtime import cuda_backend
from tapwood.runtime.backend import map_arrays
from tapwood.runtime.cuda_backend import GpuArray, signature_of
from tapwood.runtime.cuda_compiler import assemble


def test_every_step_compiles_without_fused_or_approximate_arithmetic(tmp_path, monkeypatch):
    gpu_stand_in.stand_in(monkeypatch.setattr)
    monkeypatch.setattr(gpu_stand_in.StandIn, "launches", launches := {})
    small_sample(tmp_path)
    sources = "".join(path.read_text() for path in Path(tapwood.__file__).parent.rglob("*.py"))
    defined = re.findall(r"@(?:step|team_step\(\w+\))\ndef (\w+)", sources)
    assert sorted(step.function.__name__ for step in launches) == sorted(defined)

    for step, arguments in launches.items():
        ptx = assemble(step, signature_of(arguments), "90")
        assert ".entry" in ptx
        # The back end must pass just the parameters that Numba's kernel takes.
        on_gpu, parameters = map_arrays(lambda a: GpuArray(mock.Mock(ptr=0), a.shape, a.dtype), arguments), [0]
        cuda_backend._flatten(on_gpu, parameters, [])
        widths = re.findall(r"\.param \.[ubs](\d+)", ptx.partition(".entry")[2].partition(")")[0])
        assert widths == ["8" if isinstance(parameter, bool) else "64" for parameter in parameters]
        assert not any(instruction in ptx for instruction in ("fma.", "div.approx", "div.full"))
        assert ("atom." in ptx) == (step.function.__name__ in ("_view", "_fill_spans"))
