"""Choose the aligner, find or build its index, and give its command."""

import importlib.metadata
import importlib.util
import logging
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align.programs import PYTHON, Programs
from tapwood.align.settings import ALIGNERS, BWA, BWA_MEM2, MINIMAP2, aligners_for
from tapwood.genome.bases import N, encode
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_BWA_FILES = {BWA: ".amb .ann .pac .bwt .sa", BWA_MEM2: ".amb .ann .pac .0123 .bwt.2bit.64"}
_BATCH_BASES = 20_000_000  # bwa fits insert sizes by the batch, which otherwise grows with the threads
_SHORT_READ_SEEDS = 21, 11  # minimap2's k and w
_PROBES, _PROBE_BASES = 50, 200


class Aligner(NamedTuple):
    name: str
    """One of `ALIGNERS`, or a site's own command."""
    version: str
    index_path: str
    """For a site's own command, the reference."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()

    def command(self, threads: int, mates: int) -> list[str]:
        """It reads FASTQ, with any mates in turn, and writes SAM."""
        if self.name == MINIMAP2:
            return [*PYTHON, str(Path(__file__).with_name("minimap.py")), self.index_path, str(threads), str(mates)]
        if self.name in _BWA_FILES:
            _require(self.name)
            return [self.name, "mem", f"-t{threads}", f"-K{_BATCH_BASES}", *["-p"] * (mates - 1), self.index_path, "-"]
        values = {"{reference}": shlex.quote(self.index_path), "{threads}": str(threads)}
        return ["bash", "-o", "pipefail", "-c", re.sub("{reference}|{threads}", lambda key: values[key[0]], self.name)]


def prepare_aligner(asked: str, reference: Reference, named: Path, folder: Path, threads: int) -> Aligner:
    """`named` is the reference as the user gave it. If no index beside it fits, one is built in `folder`."""
    if asked not in ALIGNERS:
        return Aligner(asked, "", str(named.absolute()))
    names = aligners_for(asked)
    _require(names[0])
    found = ((name, index) for name in names for index in _indexes_beside(name, named))
    name, index = next((pair for pair in found if _fits(*pair, reference)), (names[0], None))
    if index is None:
        log.info("building the index for %s in %s", name, folder)
        index = _build(name, reference, folder, threads)
    aligner = Aligner(name, _version(name), str(index) if index.is_absolute() else f"./{index}")
    log.info("aligning with %s, and the index %s", aligner.title, index)
    return aligner


def _require(name: str) -> None:
    if name == MINIMAP2 and not importlib.util.find_spec("mappy"):
        raise TapwoodError(
            "minimap2: its package, mappy, is not installed, and needs a C compiler and zlib's headers; install it, or "
            "put bwa-mem2 or bwa on the PATH"
        )
    if name != MINIMAP2 and not shutil.which(name):
        raise TapwoodError(f"{name}: not on this machine's PATH; put it there, or set alignment.aligner to {MINIMAP2}")


def _version(name: str) -> str:
    if name == MINIMAP2:
        return importlib.metadata.version("mappy")
    said = subprocess.run([name, *["version"] * (name == BWA_MEM2)], capture_output=True, text=True, check=False)
    return next(iter(re.findall(r"^(?:Version: )?(\d+\.\d\S*)$", said.stdout + said.stderr, re.MULTILINE)), "")


def _indexes_beside(name: str, fasta: Path) -> Iterator[Path]:
    """Named for `genome.fa.gz`, `genome.fa` or `genome`."""
    for stem in dict.fromkeys([fasta.name, fasta.stem, Path(fasta.name.removesuffix(".gz")).stem]):
        for index in (fasta.with_name(stem + ending) for ending in ([".mmi"] if name == MINIMAP2 else [".64", ""])):
            if all(Path(f"{index}{suffix}").is_file() for suffix in _BWA_FILES.get(name, "").split(" ")):
                yield index


def _fits(name: str, index: Path, reference: Reference) -> bool:
    try:
        fits = (_minimap_fits if name == MINIMAP2 else _bwa_fits)(index, reference)
    except ValueError:
        fits = False
    if not fits:
        file = index if name == MINIMAP2 else f"{index}.pac"
        log.warning(
            "%s: this index of %s's was made of another reference, or for long reads; it is not used", file, name
        )
    return fits


def _bwa_fits(index: Path, reference: Reference) -> bool:
    """`.ann` has each contig's name, and under it its offset and length. `.pac` has four bases a byte."""
    lines = Path(f"{index}.ann").read_text().splitlines()[1:]
    spans = re.findall(r"^\d+ (\S+).*\n(\d+) (\d+) \d+$", "\n".join(lines), re.MULTILINE)
    if {name: int(length) for name, _, length in spans} != reference.lengths:
        return False
    packed, offsets = np.memmap(f"{index}.pac", np.uint8, "r"), {name: int(offset) for name, offset, _ in spans}

    def fetch(contig: str, start: int, end: int) -> np.ndarray:
        places = offsets[contig] + np.arange(start, end)
        return packed.take(places // 4, mode="clip") >> 2 * (3 - places % 4) & 3

    return _has_the_bases(fetch, reference)


def _minimap_fits(index: Path, reference: Reference) -> bool:
    import mappy

    with index.open("rb") as file:
        is_index = file.read(3) == b"MMI"
    if not is_index or (found := mappy.Aligner(str(index))).seq_names != list(reference.lengths):
        return False
    return (found.k, found.w) == _SHORT_READ_SEEDS and _has_the_bases(partial(_minimap_bases, found.seq), reference)


def _minimap_bases(fetch: Callable[..., str | None], contig: str, start: int, end: int) -> np.ndarray:
    return encode((fetch(contig, start, end) or "").ljust(end - start, "N"))


def _has_the_bases(fetch: Callable[[str, int, int], np.ndarray], reference: Reference) -> bool:
    """At some places along the longest contigs."""
    for contig in sorted(reference.lengths, key=lambda name: -reference.lengths[name])[:_PROBES]:
        length = reference.lengths[contig]
        for start in range(0, length, length // _PROBES + 1):
            bases = reference.fetch(contig, start, end := min(start + _PROBE_BASES, length))
            if np.any((fetch(contig, start, end) != bases) & (bases != N)):
                return False
    return True


def _build(name: str, reference: Reference, folder: Path, threads: int) -> Path:
    index, fasta = folder / ("genome.mmi" if name == MINIMAP2 else "genome"), reference.path.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if name == MINIMAP2:
        import mappy

        from tapwood.align.minimap import PRESET

        mappy.Aligner(str(fasta), preset=PRESET, n_threads=threads, fn_idx_out=str(index))
        return index
    with Programs(str(reference.path)) as programs:
        programs.start(f"{name} index", [name, "index", "-p", index.absolute(), fasta], stdout=subprocess.DEVNULL)
        programs.wait()
    return index
