"""Choose between the GPU and the CPU, and import Numba-CUDA safely."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from tapwood.runtime import precompile
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting
from tapwood.runtime.threads import usable_cores
from tapwood.runtime.webgpu import describe_adapter, wgpu_problem

log = logging.getLogger(__name__)

Device = Literal["cpu", "gpu", "wgpu"]
"""`gpu` is CUDA. Through `wgpu` only the forests vote, and all else runs on the CPU."""
DEVICE_CHOICES = ("auto", "cpu", "gpu", "wgpu")
VISIBLE = "CUDA_VISIBLE_DEVICES"
OLDEST_GPU = (7, 5)
"""This is the lowest compute capability that CUDA 13 compiles for."""
_OLDEST_DRIVER = 580  # CUDA 13 needs an NVIDIA driver of at least this major version.
_NO_DEVICE = 100  # This is the status cudaErrorNoDevice.


@dataclass(frozen=True)
class Compute:
    """These settings give the device, the threads and the GPU memory that a job may use."""

    device: str = setting(
        "auto",
        "Where the stages run. gpu is CUDA; wgpu takes only the forests to a GPU of any maker.",
        "--device",
        choices=DEVICE_CHOICES,
    )
    threads: int = setting(usable_cores(), "CPU threads.", "-@ --threads", minimum=1, config_default=None)
    gpu_memory: float = setting(
        14.0,  # A GPU of 16 GB has this many GiB free.
        "The most GiB of GPU memory to use. Below 2, the CPU parses the reads.",
        "--gpu-memory",
        metavar="GIB",
        minimum=0,
        maximum=1024,
    )

    def expect(self, products: Collection[str]) -> None:
        """Have the kernels of these products compiled in parallel, should the cache lack any.

        The device must no longer be `auto`.
        """
        precompile.expect(products, capability_of(self.device), self.threads)


def choose_device(request: str) -> Device:
    """Return the device that one of `DEVICE_CHOICES` means on this machine, or raise if it cannot be used."""
    if request not in DEVICE_CHOICES:
        raise TapwoodError(f"unknown device {request!r}; choose auto, cpu, gpu or wgpu")
    if request == "cpu":
        return "cpu"
    if request == "auto":
        return "gpu" if not gpu_problem() else "cpu" if wgpu_problem(only_real=True) else "wgpu"
    if problem := gpu_problem() if request == "gpu" else wgpu_problem():
        asked = "the GPU" if request == "gpu" else request
        raise TapwoodError(
            f"{asked} was asked for, but {problem}; use device cpu or auto, or see docs/guides/install.md"
        )
    return "gpu" if request == "gpu" else "wgpu"


def may_use_cuda(request: str) -> bool:
    return request in ("auto", "gpu")


def wake_gpu(request: str) -> None:
    """Start the driver on a thread, if a GPU may be used. It takes over half a second, in which imports can go on."""
    if may_use_cuda(request) and all(map(importlib.util.find_spec, ("cupy", "numba_cuda"))):
        threading.Thread(target=_start_driver).start()


def _start_driver() -> None:
    with contextlib.suppress(OSError):  # `gpu_problem` will meet any failure again, and explain it.
        driver, gpu, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(gpu), 0) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)


@functools.cache
def gpu_problem() -> str | None:
    """Return why CUDA cannot be used here, or None if it can."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed (it comes with the 'gpu' extra)"
    if importlib.util.find_spec("numba_cuda") is None:
        return "numba-cuda is not installed (it comes with the 'gpu' extra)"
    try:
        import cupy

        gpu = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    except Exception as error:  # CuPy raises several types, and calls a missing driver an old one.
        if problem := driver_problem():
            return problem
        if getattr(error, "status", None) == _NO_DEVICE and VISIBLE in os.environ:
            return f"{VISIBLE}={os.environ[VISIBLE]} names no GPU of this machine"
        return f"CUDA cannot start on this machine's GPU ({' '.join(str(error).split())[:120]})"
    if (gpu["major"], gpu["minor"]) < OLDEST_GPU:
        has, needs = f"{gpu['major']}.{gpu['minor']}", ".".join(map(str, OLDEST_GPU))
        return f"the {gpu['name'].decode()} has compute capability {has}, and CUDA 13 needs {needs} or later"
    return None


def driver_problem() -> str | None:
    """Return why the driver offers no GPU to CUDA 13, whatever packages are installed, or None if it offers one."""
    driver = ask_driver(lambda nvml: nvml.nvmlDeviceGetCount() and nvml.nvmlSystemGetDriverVersion())
    if not driver:
        return "no NVIDIA driver shows a GPU here"
    if (major := driver.partition(".")[0]).isdecimal() and int(major) < _OLDEST_DRIVER:
        return f"NVIDIA driver {driver} is too old for CUDA 13, which needs {_OLDEST_DRIVER} or later"
    if os.environ.get(VISIBLE) in ("", "-1", "NoDevFiles"):
        return f"{VISIBLE} hides every GPU"
    return None


def announce_device(request: str) -> Device:
    """Choose the device, log it, and return it. If `auto` did not choose CUDA, the log says why."""
    device = choose_device(request)
    reason = f", since {gpu_problem()}; see tapwood doctor" if request == "auto" and device != "gpu" else ""
    log.info("running on %s%s", describe_device(device), reason)
    return device


def describe_device(device: Device) -> str:
    if device == "cpu":
        return "the CPU"
    if device == "wgpu":
        return f"the CPU, with the forests on {describe_adapter()}"
    import cupy

    return f"the GPU ({cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)['name'].decode()})"


def capability_of(device: str) -> str:
    """Return the GPU's compute capability, such as "90", or "" if the device is not `gpu`."""
    if device != "gpu":
        return ""
    import cupy

    return str(cupy.cuda.Device().compute_capability)


def ask_driver(question: Callable[[Any], Any]) -> Any:
    """Return `question(pynvml)`, or None if the driver cannot answer. NVML starts no CUDA context."""
    import pynvml

    try:
        pynvml.nvmlInit()
        return question(pynvml)
    except pynvml.NVMLError:
        return None


def numba_cuda() -> Any:
    """Import and return `numba.cuda`, in a way that also works with NumPy 2.5."""
    import numpy

    # numba-cuda 0.30 refers to this alias when it compiles, and NumPy 2.5 no longer has it.
    vars(numpy).setdefault("row_stack", numpy.vstack)
    return importlib.import_module("numba.cuda")
