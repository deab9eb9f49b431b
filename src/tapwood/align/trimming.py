"""Trim adapters with cutadapt (Martin 2011), which also checks the FASTQ files and that their mates keep in step."""

import contextlib
import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import dnaio
from xopen import xopen

from tapwood.align.programs import PYTHON
from tapwood.align.settings import AlignSettings, Umi
from tapwood.runtime.errors import TapwoodError

CUTADAPT = "cutadapt"
_LEAST_OVERLAP = 5
"""The fewest adapter bases that are trimmed. At 3, one read in 64 would lose bases for looking like an adapter."""
_THREADS_A_CORE = 16
"""cutadapt gets one more core for each so many of the aligner's threads, since it is that much faster."""
_WATCHED_CUTADAPT = """
import multiprocessing, os, signal, sys, threading, time
from cutadapt.cli import main_cli

def watch(workers):
    while not (killed := {worker.exitcode or 0 for worker in workers} - {0, 1, -signal.SIGTERM}):
        workers.update(multiprocessing.active_children())
        time.sleep(0.05)
    os._exit(128 - max(killed))

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
threading.Thread(target=watch, args=(set(),), daemon=True).start()
sys.exit(main_cli())
"""
"""A Python program that runs cutadapt, with two changes.

cutadapt waits for ever for a worker that was killed, so a thread ends it with that worker's signal. And if the aligner
failed, cutadapt would exit with status 1 and take the blame, so SIGPIPE is allowed to end it.
"""


def trim_command(fastqs: Sequence[Path], mates: int, umi: Umi, settings: AlignSettings, threads: int) -> list[str]:
    """Return the command for cutadapt, which writes FASTQ with any mates interleaved.

    A read that runs into its adapter has first run through its mate's UMI, so each adapter is preceded by an N for each
    base of the mate's prefix.
    """
    words = [*PYTHON, "-c", _WATCHED_CUTADAPT, "--quiet", f"--cores={1 + threads // _THREADS_A_CORE}"]
    words += ["--interleaved"] * (mates - 1)
    for option, of_mate in zip(("-a", "-A")[:mates], reversed(umi.prefixes), strict=False):
        overlap = _LEAST_OVERLAP + len(of_mate)
        words += [f"{option}{'N' * len(of_mate)}{adapter};min_overlap={overlap}" for adapter in settings.adapters]
    lengths = ":".join(str(settings.min_length + len(prefix)) for prefix in umi.prefixes[:mates])
    return [*words, f"--minimum-length={lengths}", *(str(path.absolute()) for path in fastqs)]


def trimming_counts(report: Path, mates: int) -> dict[str, int]:
    """Return the counts `reads`, `with_adapter` and `too_short` from cutadapt's JSON report, in reads, not pairs."""
    counts = json.loads(report.read_text())["read_counts"]
    return {
        "reads": mates * counts["input"],
        "with_adapter": (counts["read1_with_adapter"] or 0) + (counts["read2_with_adapter"] or 0),
        "too_short": mates * (counts["input"] - counts["output"]),
    }


def name_the_fault(fastqs: Sequence[Path], mates: int) -> None:
    """Read the FASTQ files again after cutadapt has failed, and raise `TapwoodError` for the first fault, if any.

    cutadapt's own errors name no file.
    """
    counts = [_count_reads(path) for path in fastqs]
    if mates == 1:
        return
    names = " and ".join(map(str, fastqs))
    if len(set(counts)) > 1:
        raise TapwoodError(
            f"{names}: mates out of step, with {counts[0]:,} reads and {counts[1]:,}; copy the shorter file again, or "
            "name the files of one lane"
        )
    try:
        with dnaio.open(fastqs[0], fastqs[1]) if fastqs[1:] else dnaio.open(fastqs[0], interleaved=True) as pairs:
            sum(1 for _ in pairs)
    except dnaio.FileFormatError as error:
        raise TapwoodError(
            f"{names}: mates out of step ({error.message.rstrip('.')}); name the files of one lane, as they came from "
            "the sequencer"
        ) from error


def _count_reads(path: Path) -> int:
    try:
        with dnaio.open(path, fileformat="fastq") as reads:
            return sum(1 for _ in reads)
    except Exception as error:  # each library that may inflate the file has errors of its own
        if isinstance(error, dnaio.FastqFormatError) and (line := _first_blank_line(path)):
            raise TapwoodError(f"{path}: line {line:,} is blank, where a read should begin; remove it") from error
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TapwoodError(f"{path}: truncated, damaged or not FASTQ ({cause}); copy it again") from error


def _first_blank_line(path: Path) -> int | None:
    """Return the 1-based number of the first title line without its `@`, if that line is blank, or else None."""
    with contextlib.suppress(Exception), xopen(path, "rb") as file:
        titles = zip(itertools.count(1, 4), itertools.islice(file, 0, None, 4))
        return next((number if title.isspace() else None for number, title in titles if title[:1] != b"@"), None)
    return None
