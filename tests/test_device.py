"""Starting the driver early and choosing the device, on mocks of the driver and of CuPy."""

import sys
import threading
from unittest import mock

import pytest

from tapwood.runtime import device
from tapwood.runtime.errors import TapwoodError


def wake(monkeypatch, request, load, installed=True):
    monkeypatch.setattr(device.importlib.util, "find_spec", lambda _: installed)
    monkeypatch.setattr(device.ctypes, "CDLL", load)
    before = set(threading.enumerate())
    device.wake_gpu(request)
    for thread in set(threading.enumerate()) - before:
        thread.join()


@pytest.mark.parametrize(("wanted", "installed"), [("cpu", True), ("auto", False)])
def test_a_run_that_cannot_use_the_gpu_leaves_it_alone(wanted, installed, monkeypatch):
    load = mock.Mock()
    wake(monkeypatch, wanted, load, installed)
    load.assert_not_called()


@pytest.mark.parametrize(("status", "contexts"), [(0, 1), (100, 0)])
def test_a_context_is_made_only_if_the_driver_starts(status, contexts, monkeypatch):
    driver = mock.Mock(**{"cuInit.return_value": status, "cuDeviceGet.return_value": 0})
    wake(monkeypatch, "auto", lambda _: driver)
    assert driver.cuDevicePrimaryCtxRetain.call_count == contexts


def test_a_missing_driver_raises_nothing_on_the_thread(monkeypatch):
    load, raised = mock.Mock(side_effect=OSError), []
    monkeypatch.setattr(threading, "excepthook", raised.append)
    wake(monkeypatch, "auto", load)
    assert load.called
    assert not raised


@pytest.fixture
def properties(monkeypatch):
    """CuPy's question for a GPU's properties, on a machine that has the GPU's packages."""
    cupy = mock.Mock()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(device.importlib.util, "find_spec", lambda _: True)
    monkeypatch.setattr(device, "gpu_problem", device.gpu_problem.__wrapped__)  # without its cache
    return cupy.cuda.runtime.getDeviceProperties


@pytest.mark.parametrize(("major", "minor", "chosen"), [(6, 1, "cpu"), (7, 2, "cpu"), (7, 5, "gpu"), (12, 0, "gpu")])
def test_auto_takes_only_a_gpu_that_cuda_13_compiles_for(properties, major, minor, chosen):
    properties.return_value = {"name": b"Card", "major": major, "minor": minor}
    assert device.choose_device("auto") == chosen


def test_an_old_gpu_that_was_asked_for_is_refused_by_name(properties):
    properties.return_value = {"name": b"Tesla V100", "major": 7, "minor": 0}
    with pytest.raises(TapwoodError, match=r"Tesla V100 has compute capability 7\.0, and CUDA 13 needs 7\.5"):
        device.choose_device("gpu")


@pytest.mark.parametrize(
    ("driver", "visible", "status", "problem"),
    [
        (None, "0", 35, "no NVIDIA driver shows a GPU here"),
        (0, "0", 100, "no NVIDIA driver shows a GPU here"),
        ("550.54", "0", 35, "NVIDIA driver 550.54 is too old for CUDA 13, which needs 580 or later"),
        ("580.65", "", 100, "CUDA_VISIBLE_DEVICES hides every GPU"),
        ("580.65", "3", 100, "CUDA_VISIBLE_DEVICES=3 names no GPU of this machine"),
        ("580.65", "0", 999, "CUDA cannot start on this machine's GPU (cudaError)"),
    ],
)
def test_the_lack_of_a_gpu_is_told_in_plain_words(properties, monkeypatch, driver, visible, status, problem):
    properties.side_effect = RuntimeError("cudaError")
    properties.side_effect.status = status
    monkeypatch.setattr(device, "ask_driver", lambda _: driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (device.choose_device("auto"), device.gpu_problem()) == ("cpu", problem)
