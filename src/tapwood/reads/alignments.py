"""Open and check the alignment files of one sample."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pysam

from tapwood.errors import TapwoodError
from tapwood.files import require_file
from tapwood.genome.reference import Reference, name_a_few
from tapwood.reads.bam import BamFile
from tapwood.reads.cram import CramFile
from tapwood.reads.records import Slab

log = logging.getLogger(__name__)


class Alignments:
    """One or more BAM or CRAM files, read as if they were merged. Contigs are matched by name."""

    def __init__(self, paths: Sequence[Path], reference: Reference) -> None:
        if len({require_file(path).resolve() for path in paths}) < len(paths):
            raise TapwoodError(f"{', '.join(map(str, paths))}: one file is named twice; name each once")
        self.reference = reference
        self.label = ", ".join(map(str, paths))
        """The files' names, for messages."""
        self.sample_names: list[str] = []
        """The distinct `SM` values of the read groups."""
        self.volumes: dict[str, np.ndarray] = {}
        """The compressed bytes of each tile, for each contig of the reference that has reads."""
        self._files: dict[str, list[tuple[BamFile | CramFile, int]]] = {}
        self._skipped: dict[str, None] = {}
        for path in paths:
            self._add(path)

    def slabs(self, contig: str, start: int, end: int, slab_bytes: int) -> Iterator[Slab]:
        """Yield all records that overlap the range, and perhaps others of that contig."""
        for file, number in self._files.get(contig, []):
            yield from file.slabs(number, start, end, slab_bytes)

    def warn_of_skipped_contigs(self) -> None:
        """Say so if reads lie on contigs that the reference lacks."""
        if self._skipped:
            log.warning(
                "%s: skipping the reads on %d contig(s) that %s lacks (%s)",
                *(self.label, len(self._skipped), self.reference.path, name_a_few(self._skipped)),
            )

    def _add(self, path: Path) -> None:
        with _open(path, self.reference) as opened:
            try:
                header = opened.header.to_dict()
            except (ValueError, KeyError):  # pysam is stricter than htslib, and only hints are taken from the text
                header = {}
            names, lengths = list(opened.references), list(opened.lengths)
            header_end = opened.tell() if opened.is_bam else None
        if header.get("HD", {}).get("SO") == "queryname":
            raise TapwoodError(f"{path}: sorted by name, not by position; run samtools sort and samtools index on it")
        self.reference.check_lengths(path, dict(zip(names, lengths, strict=True)))
        file = CramFile(path, lengths, self.reference) if header_end is None else BamFile(path, lengths, header_end)

        with_reads = {names[number]: number for number in file.volumes}
        if self.reference.lengths.keys().isdisjoint(with_reads or names):
            raise self.reference.mismatch(path, dict.fromkeys(with_reads or names))
        for contig, number in with_reads.items():
            if contig in self.reference.lengths:
                self._files.setdefault(contig, []).append((file, number))
                self.volumes[contig] = self.volumes.get(contig, 0) + file.volumes[number]
            else:
                self._skipped[contig] = None
        samples = [group["SM"] for group in header.get("RG", []) if "SM" in group]
        self.sample_names = list(dict.fromkeys(self.sample_names + samples))


def _open(path: Path, reference: Reference) -> pysam.AlignmentFile:
    pysam.set_verbosity(0)  # htslib would print its own lines beside ours
    not_alignments = TapwoodError(f"{path}: not a BAM or CRAM file of aligned reads; give a sorted, indexed one")
    truncated = TapwoodError(f"{path}: truncated or damaged (no end-of-file marker, or a bad header); copy it again")
    try:
        opened = pysam.AlignmentFile(str(path.absolute()), reference_filename=str(reference.indexed_path.absolute()))
    except (OSError, ValueError, NotImplementedError) as error:
        raise (truncated if "trunc" in str(error) else not_alignments) from error
    if not (opened.is_bam or opened.is_cram) or (opened.is_cram and not _cram_is_whole(path)):
        problem = truncated if opened.is_cram else not_alignments
        opened.close()
        raise problem
    return opened


def _cram_is_whole(path: Path) -> bool:
    """Whether the end-of-file container, whose start position spells EOF, is there. Versions 2.1 and on have one."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 38))
        return b"\xe0EOF" in file.read()
