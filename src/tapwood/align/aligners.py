"""Make the aligner ready, and give its command."""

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
    name: str
    """`MINIBWA`, or a site's own command."""
    version: str
    index_path: str
    """For a site's own command, the reference."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()

    def command(self, threads: int, mates: int) -> list[str]:
        """It reads FASTQ, with any mates in turn, and writes SAM."""
        if self.name == MINIBWA:
            program = Path(__file__).with_name("minibwa_sam.py")
            return [*PYTHON, str(program), self.index_path, str(threads), str(mates)]
        values = {"{reference}": shlex.quote(self.index_path), "{threads}": str(threads)}
        return ["bash", "-o", "pipefail", "-c", re.sub("{reference}|{threads}", lambda key: values[key[0]], self.name)]


def prepare_aligner(asked: str, reference: Reference, named: Path, folder: Path, threads: int) -> Aligner:
    """`named` is the reference as the user gave it. If no index beside it fits, one is built in `folder`."""
    if asked not in ALIGNERS:
        # A relative path stays so, in case the folder is copied, but must not pass for an option.
        return Aligner(asked, "", str(named) if named.is_absolute() else f"./{named}")
    index = index_beside(reference, named)
    if index is None:
        log.info("building the index for %s in %s", MINIBWA, folder)
        index = build_index(reference, named, folder, threads)
    aligner = Aligner(MINIBWA, importlib.metadata.version(MINIBWA), str(index))
    log.info("aligning with %s, and the index %s", aligner.title, index)
    return aligner
