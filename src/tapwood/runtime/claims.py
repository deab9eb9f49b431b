"""Share a machine's GPUs among the workflow's jobs, which may belong to several runs.

A job claims memory on a GPU by holding a lock on a file that names both. The lock ends with its process, however that
ends, so no claim outlives its job.
"""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tapwood.runtime import cuda_uuids
from tapwood.runtime.device import OLDEST_GPU, VISIBLE, ask_driver
from tapwood.runtime.files import cache_root, locked

log = logging.getLogger(__name__)

WHOLE_GPU = 1 << 30
"""A job that claims this many MB, which no GPU has, waits for a GPU that no other job uses."""
_PAUSE = 0.5  # A waiting job looks for room again after this many seconds.


class Gpu(NamedTuple):
    uuid: str
    """CUDA numbers the fastest GPU first, and NVML goes by their slots, so only this names a GPU to both."""
    free_mb: int
    capability: tuple[int, int]


@contextlib.contextmanager
def claim_gpu(need_mb: int) -> Iterator[None]:
    """Wait for a GPU that is new enough and has room, and hide the others. Enter it before CUDA starts."""
    root, granted = cache_root(), _granted()
    with contextlib.ExitStack() as held:
        waited = False
        while root and (gpus := [gpu for gpu in list_gpus() if gpu.uuid in granted and gpu.capability >= OLDEST_GPU]):
            folder = root / "gpus"
            folder.mkdir(exist_ok=True)
            with locked(folder / "turn"):
                if gpu := _roomiest(gpus, folder, need_mb):
                    held.enter_context(locked(folder / f"{gpu.uuid}.{need_mb}.{secrets.token_hex(8)}"))
                    if len(granted) > 1:
                        os.environ[VISIBLE] = gpu.uuid
                        log.info("took %s", gpu.uuid)
                    break
            if not waited:
                log.info("waiting for other jobs to leave room on a GPU")
            waited = True
            time.sleep(_PAUSE)
        yield


def list_gpus() -> list[Gpu]:
    """Return all of this machine's GPUs, whatever CUDA_VISIBLE_DEVICES says."""
    return ask_driver(_ask_nvml) or []


def _ask_nvml(nvml: Any) -> list[Gpu]:
    return [
        Gpu(
            nvml.nvmlDeviceGetUUID(handle),
            nvml.nvmlDeviceGetMemoryInfo(handle).free >> 20,
            tuple(nvml.nvmlDeviceGetCudaComputeCapability(handle)),
        )
        for handle in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    ]


def _granted() -> set[str]:
    """Return the UUIDs of the GPUs that this process may use, or none if they cannot be told apart, as with MIG."""
    known = {gpu.uuid for gpu in list_gpus()}
    if not known or VISIBLE not in os.environ:
        return known
    granted = set(_ask_cuda())  # Only CUDA knows which GPUs the variable's numbers stand for.
    return granted if granted <= known else set()


def _ask_cuda() -> list[str]:
    command = [sys.executable, "-I", "-S", cuda_uuids.__file__]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def _roomiest(gpus: list[Gpu], folder: Path, need_mb: int) -> Gpu | None:
    """Return the GPU with the most unclaimed memory among those that are unclaimed or have `need_mb`, or None.

    Claims count on top of the memory in use, since a job that has just started has not taken its share yet.
    """
    claimed = {gpu: _claimed_mb(folder, gpu) for gpu in gpus}
    fitting = [gpu for gpu in gpus if not claimed[gpu] or gpu.free_mb - claimed[gpu] >= need_mb]
    return max(fitting, key=lambda gpu: gpu.free_mb - claimed[gpu], default=None)


def _claimed_mb(folder: Path, gpu: Gpu) -> int:
    """Return the MB that living jobs claim on a GPU, and delete the claims of jobs that have ended."""
    total = 0
    for path in folder.glob(f"{gpu.uuid}.*"):
        with locked(path, wait=False) as taken:
            if taken is False:
                total += int(path.name.split(".")[1])
            else:
                path.unlink(missing_ok=True)
    return total
