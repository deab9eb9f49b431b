"""Find a GPU of any maker through the `wgpu` package, which speaks Vulkan, Metal and DX12."""

import functools
import importlib.util
import os
import threading
from typing import Any, NamedTuple

_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_REAL = _PREFERRED[:3]  # These types of adapter are hardware.
_BACKENDS = ("Vulkan", "Metal", "D3D12")  # OpenGL is left out: it needs a display, and may lack compute shaders.
_MAPPABLE = "mappable-primary-buffers"
_OPENING = threading.Lock()


class WebGpu(NamedTuple):
    device: Any
    limits: dict[str, int]
    shares_memory: bool
    """This is true if a shader's buffers can be the host's, so that no copy need be staged."""


def wgpu_problem(only_real: bool = False) -> str | None:
    """Return why wgpu cannot be used here, or None if it can.

    With `only_real` a software adapter does not count, since it is slower than our own CPU code.
    """
    if importlib.util.find_spec("wgpu") is None:
        return "wgpu is not installed (it comes with the 'wgpu' extra)"
    if _first_process() != os.getpid():
        return "wgpu would hang in a process that was forked after it started; use the start method 'spawn'"
    if _adapter() is None:
        return "wgpu finds no adapter; install the GPU's Vulkan driver"
    if only_real and _adapter().info["adapter_type"] not in _REAL:
        return f"wgpu finds only {describe_adapter()}, which is not a GPU"
    return None


def describe_adapter() -> str:
    return "{device} over {backend_type}".format_map(_adapter().info)


def open_gpu() -> WebGpu:
    """Return the process's one wgpu device, which the first call opens."""
    with _OPENING:
        return _open_gpu()


@functools.cache
def _open_gpu() -> WebGpu:
    adapter = _adapter()
    shares_memory = _MAPPABLE in adapter.features and adapter.info["adapter_type"] in ("IntegratedGPU", "CPU")
    device = adapter.request_device_sync(required_features=[_MAPPABLE] * shares_memory, required_limits=adapter.limits)
    return WebGpu(device, dict(device.limits), shares_memory)


@functools.cache
def _first_process() -> int:
    return os.getpid()


@functools.cache
def _adapter() -> Any:
    # Mesa's layer for choosing an adapter is of no use here, and complains wherever there is no desktop.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    import wgpu

    adapters = [adapter for adapter in wgpu.gpu.enumerate_adapters_sync() if adapter.info["backend_type"] in _BACKENDS]
    return min(adapters, key=lambda adapter: _PREFERRED.index(adapter.info["adapter_type"]), default=None)
