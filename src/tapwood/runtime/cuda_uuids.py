"""Print the UUID of each GPU that CUDA would use. This is a script, and needs only the standard library.

Once CUDA has started in a process, CUDA_VISIBLE_DEVICES can no longer choose among its GPUs. So a job that is yet to
choose asks in another process.
"""

import ctypes
import uuid
from typing import Any


def uuids(driver: Any) -> list[str]:
    """Return the UUIDs of the GPUs that the driver shows, as NVML spells them, or none if the driver fails.

    A MIG instance has a UUID of its own, which is that of no whole GPU.
    """
    count, gpu, identity = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    found = []
    for number in range(count.value):
        if driver.cuDeviceGet(ctypes.pointer(gpu), number) or driver.cuDeviceGetUuid_v2(identity, gpu):
            return []
        found.append(f"GPU-{uuid.UUID(bytes=identity.raw)}")
    return found


if __name__ == "__main__":
    print(*uuids(ctypes.CDLL("libcuda.so.1")))
