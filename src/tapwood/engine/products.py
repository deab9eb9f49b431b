"""What stages and their products are. `stages` declares each, and nothing else lists them."""

import enum
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tapwood.genome.window import Window

BYTES = np.dtype("u1")
INTEGERS = np.dtype("i8")
PAIRS = np.dtype(("i8", (2,)))


class Product(NamedTuple):
    """One thing that a source or a stage makes of each window."""

    meaning: str
    stored_as: tuple[np.dtype, ...] = ()
    """The types of its arrays, if it can be kept in a file between jobs."""
    rebuilt_by: Callable[..., Any] | None = None
    """The named tuple that holds those arrays, if there are several."""
    by_site: bool = False
    """Whether a product of `Place.DEVICE` has a row for each site, and not for each allele."""
    names_fragments: bool = False
    """Whether it tells fragments apart, for which the source must note their read groups."""
    most_tiles: int = sys.maxsize
    """The longest window, in the index's tiles, for which it fits in the host's memory."""
    most_record_bytes: int = sys.maxsize
    """The same limit, in inflated bytes of BAM records."""


class Result(SimpleNamespace):
    """A window, with an attribute for each product that has been made of it and is still needed.

    A sink gets the products on the host.
    """

    window: Window
    stages_done: int = 0


class Place(enum.IntEnum):
    """Where a stage runs."""

    WITH_READS = enum.auto()
    """On the device that has the window's reads."""
    DEVICE = enum.auto()
    """On the run's device. Small windows go there in batches, so it may take only sites and what belongs to them."""
    HOST = enum.auto()
    IN_ORDER = enum.auto()
    """On one thread. It iterates over the windows' products, and yields its own for each in turn, when it can."""
    LAST = enum.auto()
    """On the host again."""


class Stage(NamedTuple):
    """A function that makes some products of a window from others."""

    run: Callable[..., Any]
    """It takes the recipe, the back end, and then the products that it `takes`. It returns the product that it
    `gives`, or a tuple if there are several. A stage that runs in order takes the recipe and an iterator instead."""
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    place: Place
    loads: tuple[str, ...]
    """The costly properties of the recipe that it uses, which are made before any thread starts."""

    def named(self, made: Any) -> dict[str, Any]:
        """Return what `run` made of one window, by the products' names."""
        return dict(zip(self.gives, made if len(self.gives) > 1 else [made], strict=True))
