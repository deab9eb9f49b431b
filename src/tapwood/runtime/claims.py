"""Share a machine's GPUs among the workflow's jobs, which may belong to several runs.

A job claims memory on a GPU by holding a lock on a file that names both. The lock ends with its process, however that
ends, so no claim outlives its job.
"""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tapwood.runtime.device import ask_driver
from tapwood.runtime.files import cache_root, locked

log = logging.getLogger(__name__)

WHOLE_GPU = 1 << 30
"""As a need, in MB: more than any GPU has, so the job waits for one that no other job uses."""
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PAUSE = 0.5


class Gpu(NamedTuple):
    name: str
    """What selects it in CUDA_VISIBLE_DEVICES."""
    uuid: str
    free_mb: int


@contextlib.contextmanager
def claim_gpu(need_mb: int) -> Iterator[None]:
    """Wait for a GPU with room, and hide the others from this process. Enter it before CUDA starts."""
    root = cache_root()
    with contextlib.ExitStack() as held:
        waited = False
        while root and (gpus := visible_gpus()):
            folder = root / "gpus"
            folder.mkdir(exist_ok=True)
            with locked(folder / "turn"):
                if gpu := _roomiest(gpus, folder, need_mb):
                    held.enter_context(locked(folder / f"{gpu.uuid}.{need_mb}.{secrets.token_hex(8)}"))
                    if len(gpus) > 1:
                        os.environ[_VISIBLE] = gpu.name
                        log.info("took GPU %s", gpu.name)
                    break
            if not waited:
                log.info("waiting for other jobs to leave room on a GPU")
            waited = True
            time.sleep(_PAUSE)
        yield


def visible_gpus() -> list[Gpu]:
    """The GPUs that this process may use. There are none if they cannot be told apart, as with MIG."""
    by_index = ask_driver(_list_gpus) or {}
    if _VISIBLE not in os.environ:
        return list(by_index.values())
    names = [name.strip() for name in os.environ[_VISIBLE].split(",") if name.strip()]
    # A GPU keeps the name that it was granted under, so that a job never strays outside a scheduler's grant.
    granted = [
        gpu._replace(name=name)
        for name in names
        for index, gpu in by_index.items()
        if name == index or gpu.uuid.startswith(name)
    ]
    return granted if len(granted) == len(names) else []


def _list_gpus(nvml: Any) -> dict[str, Gpu]:
    handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    found = [(nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetMemoryInfo(handle).free >> 20) for handle in handles]
    return {str(index): Gpu(uuid, uuid, free_mb) for index, (uuid, free_mb) in enumerate(found)}


def _roomiest(gpus: list[Gpu], folder: Path, need_mb: int) -> Gpu | None:
    """Claims count on top of the memory in use, since a job that has just started has not taken its share yet."""
    claimed = {gpu: _claimed_mb(folder, gpu) for gpu in gpus}
    fitting = [gpu for gpu in gpus if not claimed[gpu] or gpu.free_mb - claimed[gpu] >= need_mb]
    return max(fitting, key=lambda gpu: gpu.free_mb - claimed[gpu], default=None)


def _claimed_mb(folder: Path, gpu: Gpu) -> int:
    total = 0
    for path in folder.glob(f"{gpu.uuid}.*"):
        with locked(path, wait=False) as taken:
            if taken is False:
                total += int(path.name.split(".")[1])
            else:
                path.unlink(missing_ok=True)
    return total
