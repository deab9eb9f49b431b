"""Share a machine's GPUs among the workflow's jobs, which may belong to several runs.

A job claims memory on a card by holding a lock on a file that names both. The lock ends with its process, however that
ends, so no claim outlives its job.
"""

import contextlib
import fcntl
import logging
import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

WHOLE_CARD = 1 << 30
"""As a need, in MB: more than any card has, so the job waits for one that no other job uses."""
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PAUSE = 0.5


class Card(NamedTuple):
    name: str
    """What selects it in CUDA_VISIBLE_DEVICES."""
    uuid: str
    free_mb: int


@contextlib.contextmanager
def claim_card(need_mb: int) -> Iterator[None]:
    """Wait for a card with room, and hide the others from this process. Enter it before CUDA starts."""
    from tapwood.runtime.jit import cache_root

    root = cache_root()
    with contextlib.ExitStack() as held:
        waited = False
        while root and (cards := visible_cards()):
            folder = root / "cards"
            folder.mkdir(exist_ok=True)
            with _locked(folder / "turn"):
                if card := _roomiest(cards, folder, need_mb):
                    held.enter_context(_locked(folder / f"{card.uuid}.{need_mb}.{secrets.token_hex(8)}"))
                    if len(cards) > 1:
                        os.environ[_VISIBLE] = card.name
                        log.info("took card %s", card.name)
                    break
            if not waited:
                log.info("waiting for other jobs to leave room on a card")
            waited = True
            time.sleep(_PAUSE)
        yield


def visible_cards() -> list[Card]:
    """The cards that this process may use. There are none if they cannot be told apart, as with MIG."""
    try:
        rows = ask_nvidia_smi("index", "uuid", "memory.free")
        by_index = {index: Card(uuid, uuid, int(free)) for index, uuid, free in rows}
    except ValueError:
        return []
    if _VISIBLE not in os.environ:
        return list(by_index.values())
    names = [name.strip() for name in os.environ[_VISIBLE].split(",") if name.strip()]
    # A card keeps the name that it was granted under, so that a job never strays outside a scheduler's grant.
    granted = [
        card._replace(name=name)
        for name in names
        for index, card in by_index.items()
        if name == index or card.uuid.startswith(name)
    ]
    return granted if len(granted) == len(names) else []


def ask_nvidia_smi(*fields: str) -> list[list[str]]:
    """A row for each card, or none where there is no driver."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.split(", ") for line in done.stdout.splitlines()]


def _roomiest(cards: list[Card], folder: Path, need_mb: int) -> Card | None:
    """Claims count on top of the memory in use, since a job that has just started has not taken its share yet."""
    claimed = {card: _claimed_mb(folder, card) for card in cards}
    fitting = [card for card in cards if not claimed[card] or card.free_mb - claimed[card] >= need_mb]
    return max(fitting, key=lambda card: card.free_mb - claimed[card], default=None)


def _claimed_mb(folder: Path, card: Card) -> int:
    total = 0
    for path in folder.glob(f"{card.uuid}.*"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                total += int(path.name.split(".")[1])
            except OSError:  # a file system without locks
                path.unlink(missing_ok=True)
    return total


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
