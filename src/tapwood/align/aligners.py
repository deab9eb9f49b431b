"""Make an aligner ready: find or build its index, and give the command of one that is not our own."""

import importlib.metadata
import logging
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tapwood.align.minibwa_index import find_or_build_index
from tapwood.align.programs import PYTHON
from tapwood.align.settings import MINIBWA
from tapwood.genome.reference import Reference

log = logging.getLogger(__name__)


class OtherAligner(NamedTuple):
    """An aligner that runs as a program."""

    name: str
    """Either `MINIBWA`, or the user's own shell command, which may hold `{reference}` and `{threads}`."""
    version: str
    index_path: str
    """The prefix of minibwa's index, or, for the user's own command, the path of the reference."""

    def command(self, threads: int, mates: int) -> list[str]:
        """Return the command, which reads FASTQ and writes SAM. `mates` is 1, or 2 for interleaved pairs."""
        if self.name == MINIBWA:
            program = Path(__file__).with_name("minibwa_sam.py")
            return [*PYTHON, str(program), self.index_path, str(threads), str(mates)]
        values = {"{reference}": shlex.quote(self.index_path), "{threads}": str(threads)}
        return ["bash", "-o", "pipefail", "-c", re.sub("{reference}|{threads}", lambda key: values[key[0]], self.name)]


def prepare_other(name: str, reference: Reference, named: Path, folder: Path, threads: int) -> OtherAligner:
    """Return minibwa, or the user's own command.

    `named` is the reference's path as the user gave it. If no index for minibwa beside it or in `folder` fits, one is
    built in `folder`.
    """
    if name != MINIBWA:
        # A relative path stays relative, in case the folder is copied. The ./ keeps it from looking like an option.
        return OtherAligner(name, "", str(named) if named.is_absolute() else f"./{named}")
    index = find_or_build_index(reference, named, folder, threads)
    log.info("using the index %s", index)
    return OtherAligner(MINIBWA, importlib.metadata.version(MINIBWA), str(index))
