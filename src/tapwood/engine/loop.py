"""Run the engine's one loop.

Its users differ only in their source and their sinks, which decide the stages that run.
"""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from tapwood.engine import batches
from tapwood.engine.products import Place, Product, Result, Stage
from tapwood.engine.recipe import Recipe
from tapwood.engine.stages import PRODUCTS, stages_leading_to
from tapwood.genome.window import Window
from tapwood.runtime.backend import CPU, Backend
from tapwood.runtime.device import Compute, announce_device, choose_device
from tapwood.runtime.threads import Lender, Workers

log = logging.getLogger(__name__)

Made = TypeVar("Made")
Process = Callable[[Backend, Callable[[], Result]], Result]
"""A source calls this with a back end, and a function that loads one window's products onto it.

It loads them, runs the stages that can run there, and returns the result on the host.
"""
Report = Callable[[int, int], None]
"""This is called after each window with the work done and the work in all, in compressed bytes of reads."""

_BATCH_STREAMS = 4
"""This many batches of windows may be on the GPU at once, each on its own CUDA stream."""
_VOLUME_AHEAD = 2 << 30
"""The results under way on the host may stand for about this many compressed bytes, which bounds its memory."""
_WORTH_TIMING = 2.0
"""The stages' times are logged only if they add up to this many seconds."""


class Source(Protocol):
    """A source yields windows that already have the products that it `gives`."""

    gives: Collection[str]
    volume: int
    """This is the summed volume of all its windows, in compressed bytes, or 0 if that is not known."""

    def results(self, workers: Workers, needs: Mapping[str, Product], process: Process) -> Iterator[Result]:
        """Yield each window in order, with at least the needed products, after passing it through `process`."""


class Sink:
    """A sink takes the products that it `needs` from each window, and writes or tallies them."""

    needs: Collection[str] = ()

    def begin(self, workers: Workers) -> None:
        """Get ready, given the run's threads. The engine calls this before the first window."""

    def prepare(self, result: Result) -> Any:
        """Do the part of a window's work that any thread can do, in any order, and return what `add` needs."""
        raise NotImplementedError

    def add(self, window: Window, prepared: Any) -> None:
        """Take what `prepare` returned. The engine calls this on one thread, in the windows' order."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the output. The engine calls this after the last window."""


class Collector(Sink):
    """A collector keeps what a function makes of each window's products, in order, in `found`."""

    def __init__(self, function: Callable[[Result], Any], *needs: str) -> None:
        self._function, self.needs = function, needs
        self.found: list[Any] = []

    def prepare(self, result: Result) -> Any:
        return self._function(result)

    def add(self, window: Window, prepared: Any) -> None:
        self.found.append(prepared)


class Engine:
    """An engine runs the stages on one device, where they stay loaded from one run to the next."""

    def __init__(self, compute: Compute, recipe: Recipe | None = None) -> None:
        self.device = choose_device(compute.device)
        self._announce = functools.cache(functools.partial(announce_device, compute.device))
        self.compute = dataclasses.replace(compute, device=self.device)
        self.recipe = dataclasses.replace(recipe or Recipe(), device=self.device)
        self._streams = Lender(_BATCH_STREAMS, _new_stream)

    def following(self, recipe: Recipe) -> "Engine":
        """Return an engine on the same device and streams, with another recipe."""
        other = copy.copy(self)
        other.recipe = dataclasses.replace(recipe, device=self.device)
        return other

    def run(self, source: Source, sinks: Sequence[Sink], report: Report | None = None) -> None:
        """Take every window of a source through the stages that the sinks need, and hand it to the sinks in order."""
        needs, threads = {name for sink in sinks for name in sink.needs}, self.compute.threads
        route = _Route(self.recipe, stages_leading_to(self.recipe, needs, source.gives), needs)
        self._announce()

        def process(backend: Backend, load: Callable[[], Result]) -> Result:
            result = route.timed("source", load)
            route.drop_served(result)
            return route.advance(backend, result, Place.DEVICE if backend.is_gpu else Place.WITH_READS)

        def process_batch(batch: list[Result]) -> list[Result]:
            if waiting := list(filter(route.awaits_device, batch)):
                with self._backend() as backend:
                    route.advance_together(backend, waiting)
            return batch

        def prepare(result: Result) -> tuple[Window, list[Any]]:
            route.advance(CPU, result, Place.LAST)
            return result.window, route.timed("sinks", lambda: [sink.prepare(result) for sink in sinks])

        ahead = _at_most(2 * threads, 1)
        with Workers(threads) as workers:
            wanted = {name: product for name, product in PRODUCTS.items() if name in route.wanted[0]}
            grouped = batches.batches_of(source.results(workers, wanted, process), route.awaits_device)
            results: Iterator[Result] = itertools.chain.from_iterable(
                workers.map(process_batch, grouped, lambda _: 2 + threads // 4)
            )
            if route.has_stages_in_order:
                on_host = functools.partial(route.advance, CPU, last=Place.HOST)
                results = route.advance_in_order(workers.map(on_host, results, _at_most(2 + threads // 2, 2)))
                ahead = _at_most(2 + threads, 2)  # Such windows keep their neighbours in memory too.
            for sink in sinks:
                sink.begin(workers)
            done = 0
            for window, pieces in workers.map(prepare, results, ahead):
                for sink, piece in zip(sinks, pieces, strict=True):
                    sink.add(window, piece)
                done += window.volume
                if report:
                    report(done, source.volume)
            for sink in sinks:
                sink.finish()
        if sum(route.seconds.values()) >= _WORTH_TIMING:
            times = ", ".join(f"{name} {seconds:.1f}" for name, seconds in route.seconds.items())
            log.info("seconds, summed over threads: %s", times)

    @contextlib.contextmanager
    def _backend(self) -> Iterator[Backend]:
        if self.device != "gpu":
            yield CPU
            return
        with self._streams.borrow() as stream, stream.working():
            yield stream


def _at_most(windows: int, queues: int) -> Callable[[Result], int]:
    """Return a function that says how many results of a given one's size may wait in each of `queues` queues.

    That is at most `windows`, and fewer where they would exceed `_VOLUME_AHEAD`.
    """
    return lambda result: min(windows, 2 + _VOLUME_AHEAD // max(queues * result.window.volume, 1))


def _new_stream() -> Any:
    from tapwood.runtime.cuda_backend import CudaBackend

    return CudaBackend()


class _Route:
    """A route holds the stages that one run's windows go through. A result's `stages_done` says how far it has come."""

    def __init__(self, recipe: Recipe, stages: list[Stage], needs: set[str]) -> None:
        self._recipe, self._stages, self._lock = recipe, stages, threading.Lock()
        self.seconds: dict[str, float] = defaultdict(float)
        self.wanted = [
            needs.union(["window", "stages_done"], *(stage.takes for stage in stages[done:]))
            for done in range(len(stages) + 1)
        ]
        """For each number of stages done, this names the products that a sink or a later stage still needs."""

    @property
    def has_stages_in_order(self) -> bool:
        return any(stage.place == Place.IN_ORDER for stage in self._stages)

    def awaits_device(self, result: Result) -> bool:
        return bool(self._next(result, Place.DEVICE))

    def advance(self, backend: Backend, result: Result, last: Place) -> Result:
        """Run a window's stages up to and including those of the place `last`, and bring the products to the host."""
        self._run(backend, result, last)
        if backend.is_gpu:
            products = vars(result)
            products.update(zip(products, backend.download(list(products.values())), strict=True))
        return result

    def advance_together(self, backend: Backend, parts: list[Result]) -> None:
        """Take several windows that are on the host through the device's stages, joined as one."""
        stages = self._next(parts[0], Place.DEVICE)
        inputs = batches.join(parts, {name for stage in stages for name in stage.takes})
        whole = Result(
            stages_done=parts[0].stages_done, **{name: backend.upload(some) for name, some in inputs.items()}
        )
        self._run(backend, whole, Place.DEVICE)
        for name in vars(whole).keys() & {name for stage in stages for name in stage.gives}:
            batches.share_out(name, PRODUCTS[name].by_site, backend.download(getattr(whole, name)), parts)
        for part in parts:
            part.stages_done = whole.stages_done
            self.drop_served(part)

    def advance_in_order(self, results: Iterator[Result]) -> Iterator[Result]:
        for stage in self._stages:
            if stage.place == Place.IN_ORDER:
                results = self._run_in_order(stage, results)
        return results

    def timed(self, name: str, work: Callable[..., Made], *arguments: Any) -> Made:
        began = time.perf_counter()
        made = work(*arguments)
        with self._lock:
            self.seconds[name] += time.perf_counter() - began
        return made

    def _next(self, result: Result, last: Place) -> list[Stage]:
        return [stage for stage in self._stages[result.stages_done :] if stage.place <= last]

    def _run(self, backend: Backend, result: Result, last: Place) -> None:
        products = vars(result)
        for stage in self._next(result, last):
            made = self.timed(stage.run.__name__, stage.run, self._recipe, backend, *map(products.get, stage.takes))
            products.update(stage.named(made), stages_done=result.stages_done + 1)
            del made
            self.drop_served(result)

    def _run_in_order(self, stage: Stage, results: Iterator[Result]) -> Iterator[Result]:
        """Pass the windows through a stage that runs in order. Each waits here until the stage yields its products."""
        waiting: deque[Result] = deque()

        def take(result: Result) -> tuple[Any, ...]:
            waiting.append(result)
            return tuple(getattr(result, name) for name in stage.takes)

        for made in stage.run(self._recipe, map(take, results)):
            result = waiting.popleft()
            vars(result).update(stage.named(made), stages_done=result.stages_done + 1)
            self.drop_served(result)
            yield result

    def drop_served(self, result: Result) -> None:
        """Drop the products that nothing needs any more. This is what bounds a window's memory, on the GPU too."""
        for name in vars(result).keys() - self.wanted[result.stages_done]:
            delattr(result, name)
