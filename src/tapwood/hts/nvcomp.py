"""Inflate and make deflate streams on the GPU, and take their CRCs, through nvCOMP's C interface."""

import ctypes
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapwood.hts.bgzf import MAX_BLOCK
from tapwood.runtime.backend import Array
from tapwood.runtime.gpu import gpu_fault

if TYPE_CHECKING:
    from tapwood.runtime.cuda_backend import CudaBackend

ALIGNMENT = 16
"""Each stream's address is a multiple of this many bytes. nvCOMP needs 4, and is faster with more."""

_MAJOR_VERSION = "6"
"""The major version of nvCOMP whose C interface the structures below follow."""
_PATIENCE = 120.0
"""The longest wait, in seconds. The work takes milliseconds, unless a corrupt stream sends nvCOMP into a loop."""
_CUDA_BACKEND = 2
"""nvCOMP's code for decompressing with CUDA kernels."""
_QUICK = 1
"""nvCOMP's algorithm for streams that are soon thrown away. It takes half the time, and a sixth more room."""
_SMALL = 2
"""nvCOMP's algorithm that compresses about as well as libdeflate's level 1. The next better is thirty times slower."""
_SCRATCH_SHARE = 5
"""Deflating needs up to ten times its text as scratch. It goes in turns, so as to take only one part in so many of
its stream's memory.
"""
_WHOLE_MESSAGES = 0
"""nvCOMP's code for CRCs of whole buffers, rather than of segments of a longer message."""
_POINTER = ctypes.c_void_p
_SIZE = ctypes.c_size_t


class _InflateOptions(ctypes.Structure):
    _fields_ = (("backend", ctypes.c_int), ("reserved", ctypes.c_char * 60))


class _DeflateOptions(ctypes.Structure):
    _fields_ = (("algorithm", ctypes.c_int), ("reserved", ctypes.c_char * 60))


class _CrcModel(ctypes.Structure):
    _fields_ = (
        ("polynomial", ctypes.c_uint32),
        ("initial", ctypes.c_uint32),
        ("reflect_in", ctypes.c_bool),
        ("reflect_out", ctypes.c_bool),
        ("final_xor", ctypes.c_uint32),
        ("reserved", ctypes.c_char * 16),
    )


class _CrcOptions(ctypes.Structure):
    _fields_ = (("model", _CrcModel), ("kernel", ctypes.c_int32 * 8), ("reserved", ctypes.c_char * 64))


_GZIP_CRC = _CrcModel(0x04C11DB7, 0xFFFFFFFF, True, True, 0xFFFFFFFF)
"""The parameters of the CRC-32 that gzip uses (RFC 1952)."""


class Payloads(NamedTuple):
    """The GPU address and size in bytes of each deflate stream (source), and of the room for its text (target)."""

    sources: np.ndarray
    source_sizes: np.ndarray
    targets: np.ndarray
    target_sizes: np.ndarray


class Inflated(NamedTuple):
    """The outcome for each stream: nvCOMP's status (0 for success), the bytes written, and the CRC of its target."""

    statuses: np.ndarray
    sizes: np.ndarray
    crcs: np.ndarray


class Deflated(NamedTuple):
    """Deflate streams on the GPU, which lie `stride` bytes apart, with each one's status, size, and CRC of its text."""

    payloads: np.ndarray
    stride: int
    statuses: np.ndarray
    sizes: np.ndarray
    crcs: np.ndarray


def nvcomp_problem() -> str | None:
    """Return the reason why nvCOMP cannot be used here, or None if it can."""
    try:
        _library()
    except (ImportError, OSError):
        return f"nvCOMP {_MAJOR_VERSION} is not installed (it comes with the 'gpu' extra)"
    return None


def inflate(backend: "CudaBackend", payloads: Payloads) -> Inflated:
    """Inflate streams whose texts have at most `MAX_BLOCK` bytes each, and wait for the results."""
    count, stream = _SIZE(len(payloads.sources)), _POINTER(backend.queue.ptr)
    options, crc_options, room = _InflateOptions(_CUDA_BACKEND), _CrcOptions(_GZIP_CRC), _SIZE()
    most, total = _SIZE(MAX_BLOCK), _SIZE(int(payloads.target_sizes.sum()))
    _call("nvcompBatchedDeflateDecompressGetTempSize", count, most, options, ctypes.byref(room), total, stream)
    _call("nvcompBatchedCRC32GetHeuristicConf", None, count, crc_options.kernel, most, stream)

    given = [backend.upload(column.astype(np.int64)) for column in payloads]
    results = [backend.zeros(count.value, kind) for kind in (np.int32, np.int64, np.uint32)]
    arrays = [*given, *results, backend.empty(room.value, np.uint8)]
    sources, source_sizes, targets, target_sizes, statuses, sizes, crcs, scratch = (
        _POINTER(backend.address(array)) for array in arrays
    )
    _call(
        "nvcompBatchedDeflateDecompressAsync",
        *(sources, source_sizes, target_sizes, sizes, count, scratch, room, targets, options, statuses, stream),
    )
    _call("nvcompBatchedCRC32Async", targets, target_sizes, count, crcs, crc_options, _WHOLE_MESSAGES, None, stream)
    backend.wait_at_most(_PATIENCE)
    return Inflated(*backend.download(results))


def deflate(backend: "CudaBackend", text: Array, block_text: int, is_kept: bool) -> Deflated:
    """Queue the deflating of each `block_text` bytes of a text on the GPU as a stream of its own."""
    offsets, most, stream = np.arange(0, len(text), block_text), _SIZE(block_text), _POINTER(backend.queue.ptr)
    options, crc_options = _DeflateOptions(_SMALL if is_kept else _QUICK), _CrcOptions(_GZIP_CRC)

    def scratch_for(streams: int) -> int:
        room, total = _SIZE(), _SIZE(streams * block_text)
        _call(
            "nvcompBatchedDeflateCompressGetTempSize", _SIZE(streams), most, options, ctypes.byref(room), total, stream
        )
        return room.value

    count, longest = len(offsets), _SIZE()
    _call("nvcompBatchedDeflateCompressGetMaxOutputChunkSize", most, options, ctypes.byref(longest))
    _call("nvcompBatchedCRC32GetHeuristicConf", None, _SIZE(count), crc_options.kernel, most, stream)
    stride, turns = (
        -(-longest.value // ALIGNMENT) * ALIGNMENT,
        1 + scratch_for(count) * _SCRATCH_SHARE // backend.memory,
    )
    results = (backend.zeros(count, kind) for kind in (np.int32, np.int64, np.uint32))
    deflated = Deflated(backend.empty(stride * count, np.uint8), stride, *results)
    scratch = backend.empty(scratch_for(at_once := -(-count // turns)), np.uint8)
    places = backend.address(text) + offsets, backend.address(deflated.payloads) + stride * np.arange(count)
    columns = [*backend.upload((*places, np.diff(offsets, append=len(text)))), *deflated[2:]]
    for first in range(0, count, at_once):
        sources, targets, text_sizes, statuses, sizes, crcs = (
            _POINTER(backend.address(each[first:])) for each in columns
        )
        streams, room = _SIZE(min(at_once, count - first)), (_POINTER(backend.address(scratch)), _SIZE(len(scratch)))
        _call(
            "nvcompBatchedDeflateCompressAsync",
            *(sources, text_sizes, most, streams, *room, targets, sizes, options, statuses, stream),
        )
        _call("nvcompBatchedCRC32Async", sources, text_sizes, streams, crcs, crc_options, _WHOLE_MESSAGES, None, stream)
    return deflated


@functools.cache
def _library() -> ctypes.CDLL:
    from nvidia import libnvcomp

    library = libnvcomp.load_library() if libnvcomp.__version__.split(".")[0] == _MAJOR_VERSION else None
    if library is None:
        raise OSError("nvCOMP is missing, or has another interface")
    return library


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise gpu_fault(f"{function} gave status {status}")
