"""Starting the driver early, on a mock of it."""

import threading
from unittest import mock

import pytest

from tapwood.runtime import device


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
