"""Find or build minibwa's methylation index of a reference's primary assembly.

minibwa knows nothing of ALT contigs, and gives MAPQ 0 to any read that fits one as well as its chromosome. So the index
leaves them out. It is two files: `.l2b` holds the contigs and their bases, and `.meth.mbw` the converted bases' BWT.
"""

import logging
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align.programs import PYTHON, Programs
from tapwood.genome.alternates import alternate_contigs, names_beside
from tapwood.genome.bases import C, G, N, decode
from tapwood.genome.reference import Reference, name_a_few
from tapwood.output.files import writing
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import turn_to_make, work_folder

log = logging.getLogger(__name__)

_BASES = ".l2b"
"""The suffix of the file of contigs and bases."""
_BWT = ".meth.mbw"
"""The suffix of the file with the Burrows-Wheeler transform."""
_KEPT = "genome"
"""The prefix of an index that is built in a folder."""
_BASES_MAGIC = b"L2B\1"
_BWT_MAGIC = b"MBW\2"
_BASES_COUNTS = "contigs", "bases", "n_runs", "soft_masked_runs", "name_bytes", "title_bytes", "packed_words"
_BASES_HEADER = np.dtype([("magic", "S4"), ("unused", "<u4"), *((name, "<i8") for name in _BASES_COUNTS)])
"""The header of the `.l2b` file.

After it come the contigs' lengths, the start and end of each run of N or of soft-masked bases, the bases at four a
byte, and the names.
"""
_BWT_HEADER = np.dtype([("magic", "S4"), ("sampling_bits", "<u4"), ("primary", "<i8"), ("cumulative", "<i8", 4)])
"""The header of the `.meth.mbw` file.

`cumulative` holds the running counts of the text's A, C, G and T. The text is both strands, each once with C>T and once
with G>A.
"""
_TEXT_COPIES = 4
"""The number of times that the BWT's text holds each base of the reference."""
_WORD_BYTES = 8
"""The size of an integer in either file."""
_UNPACKED = (np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3).astype(np.uint8)
"""The four base codes that each byte packs, lowest bits first."""
_BLOCK_BASES = 1 << 24
"""The most bases that are fetched from the reference at a time."""
_MOST_BYTES_A_BASE = 38
"""The peak memory of building an index, in bytes for each base. It is used only in an error message."""
_OUT_OF_MEMORY = -signal.SIGKILL, -signal.SIGSEGV
"""The exit statuses that mean a lack of memory. minibwa does not check its allocations, so it may also crash."""
_BUILD = "import minibwa, sys; minibwa.Index.build(sys.argv[1], sys.argv[2], meth=True, threads=int(sys.argv[3]))"


class _Index(NamedTuple):
    """What is read of an index, in order to compare it with a reference."""

    lengths: dict[str, int]
    packed: np.ndarray
    """The contigs' bases end to end, four to a byte, with a random base for each N."""
    n_bases: int
    """The number of Ns, without those that end a contig, which minibwa does not record."""
    bwt_gc_bases: int
    """The number of C and G bases in the reference that the BWT was made of."""


def find_or_build_index(reference: Reference, named: Path, folder: Path, threads: int) -> Path:
    """Return the prefix of an index that fits, beside the FASTA or in `folder`. If there is none, build one there.

    `named` is the FASTA's path as the user gave it. Of several runs that lack the index, only the first builds it.
    """
    kept = folder / _KEPT

    def built_at() -> int:
        return path.stat().st_mtime_ns if (path := Path(f"{kept}{_BWT}")).exists() else 0

    before = built_at()
    if prefix := _first_that_fits(reference, named, [*names_beside(named), kept]):
        return prefix
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TapwoodError(f"{folder}: cannot hold the index ({error.strerror}); choose another place") from error
    with turn_to_make(kept):
        if built_at() == before or not _first_that_fits(reference, named, [kept]):
            log.info("building the index for minibwa in %s", folder)
            _build(reference, named, kept, threads)
    return kept


def _first_that_fits(reference: Reference, named: Path, prefixes: Iterable[Path]) -> Path | None:
    """Return the first prefix whose index holds exactly the primary assembly, or None. Every base is compared."""
    contigs = _primary_contigs(reference, named)
    for prefix in filter(_exists, prefixes):
        index = _read(prefix)
        if index is None:
            cause = "is truncated, or of another version of minibwa"
        elif extra := [name for name in index.lengths if name in reference.lengths and name not in contigs]:
            cause = f"holds ALT, HLA or patch contigs ({name_a_few(extra)}), which would take the chromosomes' reads"
        elif index.lengths != contigs or not _has_the_bases(index, reference):
            cause = f"was made of another reference than {named}"
        else:
            return prefix
        log.warning("%s%s: this index %s, so it is not used", prefix, _BWT, cause)
    return None


def seems_indexed(fasta: Path, named: Path) -> bool:
    """Return whether an index beside the FASTA has the right contigs. It reads no bases, so planning can afford it."""
    indexes = list(filter(None, map(_read, filter(_exists, names_beside(named)))))
    return any(index.lengths == _primary_contigs(Reference(fasta), named) for index in indexes)


def _build(reference: Reference, named: Path, prefix: Path, threads: int) -> None:
    contigs = _primary_contigs(reference, named)
    if left_out := [name for name in reference.lengths if name not in contigs]:
        log.info("leaving out %d ALT, HLA or patch contig(s) (%s)", len(left_out), name_a_few(left_out))
    with work_folder(prefix) as work, Programs(str(named)) as programs:
        fasta, built = Path(work, "primary.fa"), Path(work, prefix.name)
        with writing(prefix.parent), fasta.open("w", encoding="utf-8") as file:
            for name, length in contigs.items():
                file.write(f">{name}\n")
                file.writelines(f"{decode(reference.fetch(name, start, end))}\n" for start, end in _blocks(length))
        building = programs.start("minibwa's indexing", [*PYTHON, "-c", _BUILD, fasta, built, threads])
        if building.process.wait() in _OUT_OF_MEMORY:
            raise TapwoodError(
                f"{named}: minibwa ran out of memory for its index, which takes up to {_MOST_BYTES_A_BASE} bytes a "
                "base to build; use a larger machine, or put an index beside the reference "
                "(see docs/guides/start-from-fastq.md)"
            )
        programs.wait()
        fasta.unlink()  # Once the index has its name, no later run would clear up after a kill.
        if _read(built) is None:
            raise TapwoodError(f"{prefix.parent}: minibwa's index was cut short; make room there for 8 bytes a base")
        for suffix in (_BASES, _BWT):
            Path(f"{built}{suffix}").replace(f"{prefix}{suffix}")


def _primary_contigs(reference: Reference, named: Path) -> dict[str, int]:
    alternates = alternate_contigs(reference, named)
    return {name: length for name, length in reference.lengths.items() if name not in alternates}


def _exists(prefix: Path) -> bool:
    return all(Path(f"{prefix}{end}").is_file() for end in (_BASES, _BWT))


def _blocks(length: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + _BLOCK_BASES, length)) for start in range(0, length, _BLOCK_BASES))


def _read(prefix: Path) -> _Index | None:
    """Read the index with this prefix. Return None if either file is unreadable, cut short or of another format."""
    try:
        data, bwt = (np.memmap(f"{prefix}{suffix}", np.uint8, "r") for suffix in (_BASES, _BWT))
        header, bwt_header = np.frombuffer(data, _BASES_HEADER, 1)[0], np.frombuffer(bwt, _BWT_HEADER, 1)[0]
        if (header["magic"], bwt_header["magic"]) != (_BASES_MAGIC, _BWT_MAGIC):
            return None
        words = [header["contigs"], 2 * header["n_runs"], 2 * header["soft_masked_runs"], header["packed_words"]]
        sizes = [*(_WORD_BYTES * count for count in words), header["name_bytes"], header["title_bytes"]]
        lengths, n_runs, _, packed, names, titles = np.split(data[_BASES_HEADER.itemsize :], np.cumsum(sizes[:-1]))
        contigs = dict(zip(names.tobytes().decode().split("\0")[:-1], lengths.view("<i8").tolist(), strict=True))
        n_bases = int(np.diff(n_runs.view("<i8").reshape(-1, 2)).sum())
    except (OSError, ValueError):
        return None
    to_a, to_c, _, text = bwt_header["cumulative"].tolist()
    # The BWT takes half a byte a letter with its counts, and the sampled suffix array a word for each sample.
    is_whole = len(titles) == header["title_bytes"] and len(bwt) >= (
        _BWT_HEADER.itemsize + text // 2 + _WORD_BYTES * (text >> int(bwt_header["sampling_bits"]))
    )
    gc_bases = to_c - to_a if text == _TEXT_COPIES * header["bases"] else -1
    return _Index(contigs, packed, n_bases, gc_bases) if is_whole else None


def _has_the_bases(index: _Index, reference: Reference) -> bool:
    """Return whether the index has the reference's bases and its Ns, and its BWT was made of those same bases."""
    offset = n_bases = gc_bases = 0
    for name, length in index.lengths.items():
        known = known_end = 0
        for start, end in _blocks(length):
            first, skip = divmod(offset + start, 4)
            unpacked = _UNPACKED.take(index.packed[first : (offset + end + 3) // 4], axis=0).ravel()
            indexed, bases = unpacked[skip : skip + end - start], reference.fetch(name, start, end)
            is_known = bases != N
            if np.any((indexed != bases) & is_known):
                return False
            if is_known.any():
                known, known_end = known + int(np.count_nonzero(is_known)), end - int(is_known[::-1].argmax())
            gc_bases += int(np.count_nonzero((indexed == C) | (indexed == G)))
        offset, n_bases = offset + length, n_bases + known_end - known
    return (n_bases, gc_bases) == (index.n_bases, index.bwt_gc_bases)
