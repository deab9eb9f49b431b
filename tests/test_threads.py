import itertools
import threading
from concurrent.futures import CancelledError, Future

import pytest

from tapwood.runtime.threads import Lender, Workers, in_batches, ordered_map, stop_if_cancelled


def test_chained_maps_keep_their_order_and_take_a_bounded_lead():
    taken = itertools.count()
    with Workers(3) as workers:
        batches = in_batches(workers.map(lambda n: 2 * n, taken), lambda _: 1, 4)
        assert list(itertools.islice(workers.map(sum, batches, lambda _: 2), 3)) == [12, 44, 76]
    assert next(taken) <= (3 + 2) * 4 + 2 * 3


@pytest.mark.parametrize(("fit", "in_flight"), [([3] * 9, 3), ([99] * 9, 8), ([2, *[99] * 8], 5)])
def test_a_map_waits_once_its_items_fill_the_room(fit, in_flight, monkeypatch):
    taken, waiting, result = [], threading.Event(), Future.result
    monkeypatch.setattr(Future, "result", lambda future: waiting.set() or result(future))
    with Workers(4) as workers:
        next(workers.map(lambda _: waiting.wait(30), (taken.append(n) or n for n in fit), lambda n: n))
    assert len(taken) == in_flight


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


def test_a_shelf_makes_no_more_than_are_out_at_once_and_never_more_than_its_limit():
    made, together = [], threading.Barrier(2, timeout=30)
    shelf = Lender(2, lambda: made.append(object()) or made[-1])
    for _ in range(3):
        with shelf.borrow():
            assert len(made) == 1

    def use(_):
        with shelf.borrow() as item:
            together.wait()
            return item

    assert set(ordered_map(use, range(12), 6)) == set(made)
    assert len(made) == 2


def test_a_second_pool_has_threads_of_its_own_and_ends_with_the_first():
    begun = threading.Barrier(5)

    def endless():
        begun.wait()
        while True:
            stop_if_cancelled()

    with Workers(2) as workers:
        tasks = [some.pool.submit(endless) for some in (workers, workers.beside()) for _ in range(2)]
        begun.wait(30)
    assert all(isinstance(task.exception(0), CancelledError) for task in tasks)
