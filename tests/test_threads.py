import itertools
import threading

import pytest

from tapwood.threads import Workers, in_batches, stop_if_cancelled


def test_chained_maps_keep_their_order_and_take_a_bounded_lead():
    taken = itertools.count()
    with Workers(3) as workers:
        batches = in_batches(workers.map(lambda n: 2 * n, taken), lambda _: 1, 4)
        assert list(itertools.islice(workers.map(sum, batches, ahead=2), 3)) == [12, 44, 76]
    assert next(taken) <= (3 + 2) * 4 + 2 * 3


def test_a_failure_stops_a_task_that_would_never_end():
    begun = threading.Event()

    def task(number):
        if number == 0:
            begun.wait()
            raise OSError("the disk is full")
        begun.set()
        while True:
            stop_if_cancelled()

    with pytest.raises(OSError, match="full"), Workers(2) as workers:
        list(workers.map(task, range(100)))
