"""Take windows from compressed bytes to scores on the GPU, and leave to the CPU's parser what only it can take."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from tapwood.engine.windows import WINDOW_SIZE, WindowSize, plan_windows, split_window
from tapwood.evidence import parse_gpu
from tapwood.evidence.parse import parse_window
from tapwood.features.extract import FeatureExtractor
from tapwood.forest.gpu import free_memory
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.hts.index import TILE
from tapwood.hts.nvcomp import nvcomp_problem
from tapwood.model.scores import Scores
from tapwood.model.scoring import Scorer
from tapwood.pipeline.common import Parsed
from tapwood.reads.alignments import Alignments
from tapwood.reads.bam import BamFile
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.cuda import Lane, NoRoomError, NotForCardError, pinned_bytes
from tapwood.runtime.threads import Shelf

log = logging.getLogger(__name__)

LANES, BUFFERS = 3, 3
"""Windows on the card at once, and windows being read or copied to it."""

# Lane memory for each inflated byte and each position of a window. Where reads compress better than the sampled ones,
# the first window that does not fit makes all later ones smaller.
_PER_BYTE, _PER_POSITION = 5.5, 200
_RESERVED, _LEAST_MEMORY = 1 << 30, 1 << 30  # the former for CUDA itself, the model, and what the CPU parses
_LARGEST_READ = 256 << 20  # compressed bytes in a window; more would pin more of the host's memory for no gain
_LEAST_GROWTH = 4  # lane memory for each compressed byte, at the very least
_SMALL_WINDOW, _FEW = 1 << 20, 64


def parser_memory(alignments: Alignments, allowed_gib: float) -> int:
    """The bytes of card memory for a `CardParser`; or 0, with the reason in the log, if the CPU must parse."""
    allowed = int(allowed_gib * 2**30) - _RESERVED
    problem = "the GPU reads only BAM, not CRAM" if alignments.has_cram else nvcomp_problem()
    if not problem and allowed < _LEAST_MEMORY:
        problem = f"the GPU needs {(_LEAST_MEMORY + _RESERVED) / 2**30:g} GiB for that, and is allowed {allowed_gib:g}"
    memory = 0 if problem else min(allowed, free_memory() - _RESERVED)
    if not problem and memory < _LEAST_MEMORY:
        problem = "the card has too little free memory"
    log.info("parsing on the %s", f"CPU: {problem}" if problem else "GPU")
    return 0 if problem else memory


class CardParser:
    """Any number of threads may parse at once, and they take turns at the lanes."""

    def __init__(
        self, alignments: Alignments, settings: ParseSettings, extractor: FeatureExtractor, scorer: Scorer, memory: int
    ) -> None:
        self._alignments, self._settings, self._extractor, self._scorer = alignments, settings, extractor, scorer
        self._lane_memory = memory // LANES >> 20 << 20
        files = {file for contig in alignments.volumes for file, _ in alignments.files_of(contig)}
        ratio = max((cast(BamFile, file).text_ratio() for file in files), default=1.0)
        volume = min(int(self._lane_memory / _PER_BYTE / ratio), _LARGEST_READ)
        self._size = WindowSize(volume, max(self._lane_memory // (_PER_POSITION * TILE), 1))
        self._least_volume = self._usual_read = 0
        self.places = LANES + BUFFERS + 2
        """Windows worth starting at once: two may have ended before an earlier one."""
        self._said: set[str] = set()
        self._lanes, self._buffers = Shelf(LANES, self._new_lane), Shelf(BUFFERS, lambda: [np.empty(0, np.uint8)])

    def plan(self, regions: Regions) -> list[Window]:
        windows = plan_windows(self._alignments, regions, *self._size)
        largest = min(max((window.volume for window in windows), default=0), self._size.volume)
        self._usual_read = largest + largest // 8  # with its halo
        # A trip to the card takes some milliseconds however small the window, and only `LANES` can be under way.
        if (small := sum(window.volume < _SMALL_WINDOW for window in windows)) > _FEW:
            log.info("parsing %s of %s windows on the CPU, which is faster for small ones", small, len(windows))
            self._least_volume = _SMALL_WINDOW
        return windows

    def takes(self, window: Window) -> bool:
        """Whether `parse` will try this window on the card."""
        return window.volume >= self._least_volume

    def parse(self, window: Window) -> Iterator[Parsed]:
        """The window, whole or in parts. Those that the CPU parsed have no scores yet."""
        if not self.takes(window):
            yield from self._on_cpu(window)
            return
        for part in split_window(self._alignments, window, self._size):
            parsed, problem = self._on_card(part)
            if parsed:
                yield parsed
            elif len(smaller := self._smaller(part, problem)) > 1:
                for piece in smaller:
                    yield from self.parse(piece)
            else:
                self._say(part, str(problem))
                yield from self._on_cpu(part)

    def _on_card(self, window: Window) -> tuple[Parsed | None, NotForCardError | None]:
        try:
            with contextlib.ExitStack() as held:
                room = functools.partial(self._room, held)
                fetched = parse_gpu.fetch_window(self._alignments, window, self._settings, room)
                with self._lanes.borrow() as lane, lane.working():
                    return self._score(lane, fetched, held.close), None
        except NotForCardError as problem:
            problem.__cause__ = problem.__context__ = None  # whose frames hold the card's memory
            return None, problem.with_traceback(None)

    def _score(self, lane: Lane, fetched: parse_gpu.Fetched, free_room: Callable[[], None]) -> Parsed:
        window, (on_card, on_host, fates) = fetched.window, parse_gpu.parse_window(lane, fetched, free_room)
        if on_card is None or not len(on_host.sites):
            return Parsed(window, on_host, fates)
        alleles, table, likelihoods = self._extractor.extract_on_card(lane, on_card, on_host.sites)
        return Parsed(window, on_host, fates, Scores(alleles, self._scorer.score(alleles["kind"], table), likelihoods))

    def _on_cpu(self, window: Window) -> Iterator[Parsed]:
        for part in split_window(self._alignments, window, WINDOW_SIZE):
            yield Parsed(part, *parse_window(self._alignments, part, self._settings))

    def _smaller(self, window: Window, problem: NotForCardError | None) -> list[Window]:
        """Smaller windows, so that the CPU gets little more than the place that the card cannot take."""
        if not isinstance(problem, NoRoomError):
            size = self._size._replace(volume=max(window.volume // 8, WINDOW_SIZE.volume))
            return split_window(self._alignments, window, size)
        size = self._size._replace(volume=max(window.volume * 2 // 3, 1))
        if self._size.volume // 2 < window.volume <= self._size.volume and size.volume > WINDOW_SIZE.volume:
            self._size = size
        return split_window(self._alignments, window, size)

    def _room(self, held: contextlib.ExitStack, size: int) -> np.ndarray:
        if _LEAST_GROWTH * size > self._lane_memory:
            raise NoRoomError
        buffer = held.enter_context(self._buffers.borrow())
        if len(buffer[0]) < size:
            buffer[0] = pinned_bytes(max(size, self._usual_read))
        return buffer[0][:size]

    def _new_lane(self) -> Lane:
        try:
            return Lane(self._lane_memory)
        except NoRoomError as error:
            raise NotForCardError("another program has taken the card's memory") from error

    def _say(self, window: Window, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            place = f"{window.contig}:{window.start + 1}-{window.end}"
            log.info("parsing %s on the CPU, and any more places where %s", place, reason)
