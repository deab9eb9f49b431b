import contextlib
import os
import subprocess
import sys
import types

import pynvml
import pytest

from tapwood.runtime import claims, cuda_uuids
from tapwood.runtime.claims import WHOLE_GPU, claim_gpu


class WouldWaitError(Exception):
    pass


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Stand-ins for NVML, which lists GPUs with this much free memory, and for CUDA, which numbers them backwards."""

    def wait(_seconds):
        raise WouldWaitError

    monkeypatch.setattr(claims, "time", type("Clock", (), {"sleep": staticmethod(wait)}))
    monkeypatch.setattr(claims, "cache_root", lambda: tmp_path)
    monkeypatch.setenv("TAPWOOD_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that what a claim sets is undone

    def install(*free, old=()):
        def ask_cuda():
            uuids = [f"GPU-{letter}1" for letter in "abc"[: len(free)]]
            known = {str(number): uuid for number, uuid in enumerate(reversed(uuids))} | {u[:-1]: u for u in uuids}
            return [known.get(name, "GPU-instance") for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name]

        def memory(index):
            if free[index] is None:  # as with MIG
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
            return types.SimpleNamespace(free=free[index] << 20)

        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(free))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", int)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda index: f"GPU-{'abc'[index]}1")
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", lambda index: (7, 0 if index in old else 5))
        monkeypatch.setattr(claims, "_ask_cuda", ask_cuda)

    return install


def start(jobs, need, visible=None):
    """The GPU that a new job sees, once it has its claim."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    jobs.enter_context(claim_gpu(need))
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def test_jobs_spread_over_the_gpus_and_wait_when_all_are_full(machine):
    machine(16_000, 14_000)
    with contextlib.ExitStack() as jobs:
        with contextlib.ExitStack() as first:
            assert start(first, 6000) == "GPU-a1"
            assert [start(jobs, 6000) for _ in range(3)] == ["GPU-b1", "GPU-a1", "GPU-b1"]
            with pytest.raises(WouldWaitError):
                start(jobs, 6000)
        assert start(jobs, 6000) == "GPU-a1"


def test_training_has_a_gpu_to_itself(machine):
    machine(80_000, 70_000)
    with contextlib.ExitStack() as jobs:
        assert [start(jobs, need) for need in (1500, WHOLE_GPU, 1500)] == ["GPU-a1", "GPU-b1", "GPU-a1"]
        with pytest.raises(WouldWaitError):
            start(jobs, WHOLE_GPU)


@pytest.mark.parametrize(
    ("free", "visible", "taken"),
    [
        ((9000, 5000, 7000), "1,2", "GPU-a1"),
        ((9000, 5000, 7000), "0,1", "GPU-c1"),
        ((9000, 5000, 7000), "GPU-b,GPU-c", "GPU-c1"),
        ((9000, 5000), "1", "1"),
        ((9000, 5000), "", ""),
        ((9000, 5000), "MIG-1,0", "MIG-1,0"),
        ((None, 5000), None, None),
        ((100,), None, None),
        ((), None, None),
    ],
)
def test_a_job_keeps_to_its_grant_and_never_waits_for_nothing(machine, free, visible, taken):
    machine(*free)
    with contextlib.ExitStack() as jobs:
        assert start(jobs, 1500, visible) == taken


def test_a_gpu_granted_by_number_is_claimed_by_its_uuid(machine):
    machine(9000, 5000)
    with contextlib.ExitStack() as jobs:
        start(jobs, WHOLE_GPU, "0")
        assert start(jobs, WHOLE_GPU) == "GPU-a1"
        with pytest.raises(WouldWaitError):
            start(jobs, 1500, "GPU-b")


@pytest.mark.parametrize(("old", "taken"), [([0], "GPU-b1"), ([0, 1], None)])
def test_a_gpu_that_is_too_old_is_neither_taken_nor_waited_for(machine, old, taken):
    machine(32_000, 8000, old=old)
    with contextlib.ExitStack() as jobs:
        assert [start(jobs, 3000) for _ in range(2)] == [taken, taken]


@pytest.mark.parametrize(("status", "found"), [(0, ["GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"]), (100, [])])
def test_cudas_uuids_are_spelt_as_nvmls(status, found):
    driver = types.SimpleNamespace(
        cuInit=lambda _: status,
        cuDeviceGetCount=lambda count: setattr(count.contents, "value", 1),
        cuDeviceGet=lambda *_: 0,
        cuDeviceGetUuid_v2=lambda identity, _: setattr(identity, "raw", bytes(range(16))),
    )
    assert cuda_uuids.uuids(driver) == found


@pytest.mark.gpu
def test_cuda_and_nvml_know_a_real_gpu_by_one_uuid(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (uuid,) = claims._ask_cuda()
    assert [gpu.capability >= (7, 5) for gpu in claims.list_gpus() if gpu.uuid == uuid] == [True]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuid)
    assert claims._ask_cuda() == [uuid]


def test_a_killed_jobs_claim_ends_with_it(machine):
    machine(2000)
    del os.environ["CUDA_VISIBLE_DEVICES"]
    hold = (
        "from tapwood.runtime import claims; claims.list_gpus = lambda: [claims.Gpu('GPU-a1', 2000, (9, 0))]\n"
        "with claims.claim_gpu(1500): print(flush=True); input()"
    )
    with (
        subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other,
        contextlib.ExitStack() as jobs,
    ):
        other.stdout.readline()
        with pytest.raises(WouldWaitError):
            start(jobs, 1500)
        other.kill()
        other.wait()
        start(jobs, 1500)
