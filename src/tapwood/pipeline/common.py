"""Steps that the commands and the workflow's jobs take alike."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from tapwood.evidence.layout import Evidence
from tapwood.genome.window import Window
from tapwood.model.scores import Scores
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import FATES
from tapwood.runtime.device import Device, choose_device, describe_device
from tapwood.runtime.threads import in_batches

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_WELL_BELOW = 0.8
_BATCH_SITES, _BATCH_WINDOWS = 24_000, 24


class Parsed(NamedTuple):
    """One window on its way through a call."""

    window: Window
    evidence: Evidence
    fates: np.ndarray
    scores: Scores | None = None


def announce_device(request: str) -> Device:
    """Choose the device, and say which."""
    device = choose_device(request)
    log.info("running on %s", describe_device(device, request))
    return device


def thinned(settings: ParseSettings, depth: int, depths: Iterable[int]) -> Iterator[ParseSettings]:
    """Settings that thin a sample of this depth to each of the lower `depths`."""
    for target in depths:
        if target < _WELL_BELOW * depth:
            yield dataclasses.replace(settings, keep_fraction=target / depth)


def log_fates(label: str, fates: np.ndarray) -> None:
    """Say how many reads were used, and what each filter dropped."""
    used, *dropped = fates.tolist()
    reasons = ", ".join(f"{count:,} {name}" for name, count in zip(FATES[1:], dropped, strict=True) if count)
    if not fates.any():
        log.warning("%s: used 0 reads, since none lies in the regions", label)
        return
    level = logging.INFO if used else logging.WARNING
    log.log(level, "%s: used %s reads; dropped %s", label, f"{used:,}", reasons or "none")


def device_batches(items: Iterable[Item], sites: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Windows in batches that are worth a trip to the GPU, and that stay small where candidates are few."""
    return in_batches(items, lambda item: sites(item) + _BATCH_SITES // _BATCH_WINDOWS, _BATCH_SITES)
