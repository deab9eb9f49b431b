import numpy as np

from tapwood.runtime.buffers import Buffers


def test_a_buffer_is_used_again_only_once_every_view_of_it_is_gone():
    buffers = Buffers(lambda size: np.empty(size, np.uint8))
    rows = np.ndarray(1000, [("position", "i8")], buffers.take(8000))
    address, column = rows.ctypes.data, rows["position"][10:]
    del rows
    held = buffers.take(8000)
    assert held.ctypes.data != address
    del column
    assert buffers.take(9000).ctypes.data == address
