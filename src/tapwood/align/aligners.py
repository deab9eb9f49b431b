"""Find or build the aligner's index, and give the command that runs the aligner."""

import importlib.metadata
import logging
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tapwood.align.minibwa_index import build_index, index_beside
from tapwood.align.programs import PYTHON
from tapwood.align.settings import ALIGNERS, MINIBWA
from tapwood.genome.reference import Reference

log = logging.getLogger(__name__)


class Aligner(NamedTuple):
    """An aligner that is ready to run."""

    name: str
    """Either `MINIBWA`, or the user's own shell command, which may hold `{reference}` and `{threads}`."""
    version: str
    index_path: str
    """The prefix of minibwa's index, or, for the user's own command, the path of the reference."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()

    def command(self, threads: int, mates: int) -> list[str]:
        """Return the command, which reads FASTQ and writes SAM. `mates` is 1, or 2 for interleaved pairs."""
        if self.name == MINIBWA:
            program = Path(__file__).with_name("minibwa_sam.py")
            return [*PYTHON, str(program), self.index_path, str(threads), str(mates)]
        values = {"{reference}": shlex.quote(self.index_path), "{threads}": str(threads)}
        return ["bash", "-o", "pipefail", "-c", re.sub("{reference}|{threads}", lambda key: values[key[0]], self.name)]


def prepare_aligner(asked: str, reference: Reference, named: Path, folder: Path, threads: int) -> Aligner:
    """Return the aligner that the setting `asked` names.

    `named` is the reference's path as the user gave it. If no index for minibwa beside it fits, one is built in
    `folder`.
    """
    if asked not in ALIGNERS:
        # A relative path stays relative, in case the folder is copied. The ./ keeps it from looking like an option.
        return Aligner(asked, "", str(named) if named.is_absolute() else f"./{named}")
    index = index_beside(reference, named)
    if index is None:
        log.info("building the index for %s in %s", MINIBWA, folder)
        index = build_index(reference, named, folder, threads)
    aligner = Aligner(MINIBWA, importlib.metadata.version(MINIBWA), str(index))
    log.info("aligning with %s, and the index %s", aligner.title, index)
    return aligner
