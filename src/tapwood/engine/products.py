"""Define what a stage and a product are. `stages` declares each of them, and nothing else lists them."""

import enum
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tapwood.genome.window import Window

# Several products are stored as arrays of these types.
BYTES = np.dtype("u1")
INTEGERS = np.dtype("i8")
PAIRS = np.dtype(("i8", (2,)))


class Product(NamedTuple):
    """A product is one thing that a source or a stage makes of each window."""

    meaning: str
    stored_as: tuple[np.dtype, ...] = ()
    """These are the types of its arrays, if it can be kept in a file between jobs."""
    rebuilt_by: Callable[..., Any] | None = None
    """This named tuple holds those arrays, if there are several."""
    by_site: bool = False
    """This says that a product of `Place.DEVICE` has a row for each site, and not for each allele."""
    names_fragments: bool = False
    """This says that it tells fragments apart, for which the source must note their read groups."""
    most_tiles: int = sys.maxsize
    """It fits in the host's memory only for a window of up to this many tiles of the BAM's index."""
    most_record_bytes: int = sys.maxsize
    """It fits there only for a window of up to this many inflated bytes of BAM records."""


class Result(SimpleNamespace):
    """A result holds a window, and an attribute for each product that has been made of it and is still needed.

    A sink gets the products on the host.
    """

    window: Window
    stages_done: int = 0


class Place(enum.IntEnum):
    """A place says where a stage runs. A window passes through the places in this order."""

    WITH_READS = enum.auto()
    """The stage runs on the device that has the window's reads."""
    DEVICE = enum.auto()
    """The stage runs on the run's device.

    Small windows go there in batches, so it may take only sites and what belongs to them.
    """
    HOST = enum.auto()
    """The stage runs on the host, on any thread."""
    IN_ORDER = enum.auto()
    """The stage runs on one thread.

    It iterates over the windows' products, and yields its own for each window in turn, as soon as it can.
    """
    LAST = enum.auto()
    """The stage runs on the host, on any thread, after the stages that run in order."""


class Stage(NamedTuple):
    """A stage is a function that makes some products of a window from others."""

    run: Callable[..., Any]
    """It takes the recipe, the back end, and then the products that it `takes`. It returns the product that it
    `gives`, or a tuple if there are several. A stage that runs in order takes the recipe and an iterator instead."""
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    place: Place
    loads: tuple[str, ...]
    """It uses these costly properties of the recipe, which are made before any thread starts."""

    def named(self, made: Any) -> dict[str, Any]:
        """Return what `run` made of one window, by the products' names."""
        return dict(zip(self.gives, made if len(self.gives) > 1 else [made], strict=True))
