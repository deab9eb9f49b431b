import itertools

import numpy as np
import pytest

from tapwood.engine import pinned_room
from tapwood.engine.pinned_room import PinnedRoom, new_buffers
from tapwood.runtime.errors import NoRoomError


def test_parts_never_overlap_and_the_next_window_has_the_same_buffers(gpu, monkeypatch):
    made, pin, buffers = [], pinned_room.pinned_buffer, new_buffers(10)
    monkeypatch.setattr(pinned_room, "pinned_buffer", lambda size: made.append(size) or pin(size))
    for _ in range(2):
        with PinnedRoom(buffers, buffer_bytes=100, most_bytes=200) as room:
            parts = [room.take(size) for size in (60, 0, 40, 1, 99)]
            assert [len(part) for part in parts] == [60, 0, 40, 1, 99]
            assert not any(np.shares_memory(*pair) for pair in itertools.combinations(parts, 2))
            with pytest.raises(NoRoomError):
                room.take(1)
    assert made == [100, 100]
    with PinnedRoom(buffers, buffer_bytes=100, most_bytes=200) as room:
        assert len(room.take(150)) == 150
