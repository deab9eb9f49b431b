"""Choose the few places at which a large file is compared with its index."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

_PLACES = 16
"""The most evenly spaced places that are compared, besides the last.

A change to a file moves all that follows it, so the last place alone shows nearly any change.
"""


def spread_over(items: Sequence[Item]) -> list[Item]:
    """Return some evenly spaced items, starting with the first, and then the last item."""
    return [*items[:: len(items) // _PLACES + 1], *items[-1:]]
