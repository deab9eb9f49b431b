"""Every Numba-CUDA kernel, without a card."""

import os
import re
import subprocess
import sys
import types
from pathlib import Path

import host_lane
import numba
from card_checks import small_sample

import tapwood
from tapwood.runtime.cuda import cuda


def test_the_kernels_equal_the_cpu_in_the_simulator(tmp_path):
    script = (
        "import pathlib, sys, card_checks, host_lane; host_lane.stand_in(setattr);"
        "print(card_checks.small_sample(pathlib.Path(sys.argv[1])))"
    )
    path = os.pathsep.join([str(Path(host_lane.__file__).parent), str(Path(tapwood.__file__).parent.parent)])
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": path}
    done = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 10


def test_every_kernel_compiles_without_fused_or_approximate_arithmetic(tmp_path, monkeypatch):
    host_lane.stand_in(monkeypatch.setattr)
    monkeypatch.setattr(host_lane.HostLane, "launches", launches := {})
    small_sample(tmp_path)
    sources = "".join(path.read_text() for path in Path(tapwood.__file__).parent.rglob("*.py"))
    assert sorted(kernel.__name__ for kernel in launches) == sorted(re.findall(r"@card_kernel\ndef (\w+)", sources))

    card = types.SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    for kernel, arguments in launches.items():
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(map(numba.typeof, arguments)), cc=(9, 0))
        assert ".entry" in ptx
        assert not any(instruction in ptx for instruction in ("fma.", "div.approx", "div.full"))
