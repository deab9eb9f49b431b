"""What only wgpu does. Tests elsewhere that take `voting_device` run on it too."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from builders import lines_of, tapwood
from forest import naive

from tapwood.forest.voting import Voter
from tapwood.runtime import device, webgpu
from tapwood.runtime.errors import TapwoodError


@pytest.fixture
def impose(monkeypatch):
    if webgpu.wgpu_problem():
        pytest.skip(webgpu.wgpu_problem())
    gpu = webgpu.open_gpu()

    def limit(limits, **changes):
        monkeypatch.setattr(webgpu, "_open_gpu", lambda: gpu._replace(limits=gpu.limits | limits, **changes))

    return limit


@pytest.mark.parametrize("kind", [2, 20])
@pytest.mark.parametrize(
    "limits",
    [
        {"max-storage-buffer-binding-size": 30_000},
        {"max-compute-workgroups-per-dimension": 2},
        {"max-compute-workgroup-storage-size": 1024},
    ],
    ids=str,
)
def test_staged_copies_and_small_limits_change_no_vote(impose, kind, limits):
    X, y = naive.make_task(kind, 3000, missing=0.1)
    forest = naive.estimator(kind, 70, device="cpu").fit(X[:200], y[:200])._forest
    impose(limits, shares_memory=False)
    np.testing.assert_array_equal(Voter([forest], "wgpu").votes([X])[0], naive.votes(forest, X))


def test_a_tree_beyond_the_adapters_limit_is_refused(impose):
    impose({"max-buffer-size": 1000})
    with pytest.raises(TapwoodError, match="too large for"):
        Voter([naive.random_forest([naive.full_tree(100)], 3)], "wgpu")


@pytest.mark.parametrize("depth", [1000, 5000])
@pytest.mark.slow
def test_a_driver_that_cuts_long_loops_short_gives_no_wrong_vote(impose, depth):
    forest, X = naive.random_forest([naive.chain(depth)] * 40, 2), np.full((3, 2), -1, np.float32)
    try:
        votes = Voter([forest], "wgpu").votes([X])[0]
    except TapwoodError:
        assert depth > 1000
    else:
        np.testing.assert_array_equal(votes, naive.votes(forest, X))


def test_a_call_writes_the_records_of_the_cpu_and_the_doctor_names_the_adapter(impose, demo, tmp_path, capsys):
    for name in ("cpu", "wgpu"):
        given = [demo / "patient.bam", "-r", demo / "reference.fa", "-o", tmp_path / f"{name}.vcf.gz", "-@", 3]
        assert tapwood("call", *given, "--device", name) == 0
    assert lines_of(tmp_path / "wgpu.vcf.gz") == lines_of(tmp_path / "cpu.vcf.gz")
    assert tapwood("doctor") == 0
    assert f"usable: a forest voted as on the CPU, on {webgpu.describe_adapter()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cuda_problem", "adapter", "chosen"),
    [(None, "DiscreteGPU", "gpu"), ("old", "IntegratedGPU", "wgpu"), ("old", "CPU", "cpu"), ("old", "Unknown", "cpu")],
)
def test_auto_takes_it_only_for_a_real_gpu_without_cuda(monkeypatch, cuda_problem, adapter, chosen):
    pytest.importorskip("wgpu")
    info = {"adapter_type": adapter, "device": "A", "backend_type": "Metal"}
    monkeypatch.setattr(webgpu, "_adapter", lambda: SimpleNamespace(info=info))
    monkeypatch.setattr(device, "gpu_problem", lambda: cuda_problem)
    assert (device.choose_device("auto"), device.choose_device("wgpu")) == (chosen, "wgpu")


def test_a_forked_process_is_refused_and_does_not_hang(impose, monkeypatch):
    monkeypatch.setattr(webgpu, "_first_process", lambda: -1)
    with pytest.raises(TapwoodError, match="forked"):
        device.choose_device("wgpu")


def test_without_the_package_asking_for_it_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(TapwoodError, match=r"^wgpu was asked for, but wgpu is not installed [^\n]*$"):
        device.choose_device("wgpu")
