"""Open and check the alignment files of one sample."""

import copy
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.genome.reference import Reference
from tapwood.reads.bam import BamFile
from tapwood.reads.cram import CramFile
from tapwood.reads.header import RESTORED, Header, read_header
from tapwood.reads.records import Slab
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import MOST_GROUPS, SURVEY, FileStrands, file_strands, group_key, rules_of
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file

_BOWTIE = re.compile("bismark|bowtie2", re.IGNORECASE)
"""Matches the `ID` in the `@PG` line of an aligner that has the MAPQs of Bowtie 2."""


class ReadGroup(NamedTuple):
    """The reads of one file that have one `RG`. With a `name` of None, those whose group is not in the header."""

    path: Path
    name: str | None


class Opened(NamedTuple):
    """One open alignment file, with its header."""

    file: BamFile | CramFile
    header: Header


class Recovered(NamedTuple):
    """The reads of one file that its aligner left unplaced, and that have since been aligned."""

    origin: Path
    opened: Opened
    """A BAM of those reads alone."""
    numbers: np.ndarray
    """The sorted numbers that their records have among the unplaced ones of `origin`, counted from 0."""


class Alignments:
    """One or more BAM or CRAM files, read as if they were merged. Contigs are matched by name."""

    def __init__(self, paths: Sequence[Path], reference: Reference) -> None:
        if len({require_file(path).resolve() for path in paths}) < len(paths):
            raise TapwoodError(f"{', '.join(map(str, paths))}: one file is named twice; name each once")
        self.reference = reference
        self.paths = list(paths)
        self.label = ", ".join(f"{path} ({path.readlink()})" if path.is_symlink() else str(path) for path in paths)
        """The files' names, for messages."""
        self.sample_names: list[str] = []
        """The distinct `SM` values of the read groups."""
        self.volumes: dict[str, np.ndarray] = {}
        """For each contig of the reference that has reads, the compressed bytes of each 16 kb tile, over all files."""
        self.groups: list[ReadGroup] = []
        """The read groups, file by file. Each file's begin with the one whose name is None."""
        self.opened: list[Opened] = []
        self.recovered: Sequence[Recovered] = ()
        """The reads that `with_recovered` added. They are not among `opened`."""
        self._strands: dict[tuple[int, ...], dict[Path, FileStrands]] = {}
        self._files: dict[str, list[tuple[BamFile | CramFile, int]]] = {}
        self._skipped: dict[str, None] = {}
        for path in paths:
            self._add(path)
        self._with_reads = {file for files in self._files.values() for file, _ in files}

    @property
    def has_cram(self) -> bool:
        """Tell whether any file with reads on the reference is a CRAM."""
        return any(isinstance(file, CramFile) for file in self._with_reads)

    @functools.cached_property
    def text_ratio(self) -> float:
        """Return the inflated bytes for each compressed byte of `volumes`, in the file where that is highest."""
        return max((file.text_ratio() for file in self._with_reads), default=1.0)

    def with_recovered(self, recovered: Sequence[Recovered]) -> "Alignments":
        """Return these files together with reads recovered from them, which keep their read groups and strand rules."""
        joined = copy.copy(self)
        joined.recovered, joined.volumes, joined._strands = recovered, dict(self.volumes), {}
        joined._files = {contig: list(files) for contig, files in self._files.items()}
        for file, header in (each.opened for each in recovered):
            for number, volumes in file.volumes.items():
                joined._files.setdefault(contig := header.names[number], []).append((file, number))
                joined.volumes[contig] = joined.volumes.get(contig, 0) + volumes
        return joined

    def files_of(self, contig: str) -> list[tuple[BamFile | CramFile, int]]:
        """Return the files that have reads on a contig, each with the contig's number in its own header."""
        return self._files.get(contig, [])

    def slabs(self, contig: str, start: int, end: int, slab_bytes: int) -> Iterator[Slab]:
        """Yield all records that overlap the range, and perhaps others of that contig.

        They come file by file, in buffers of about `slab_bytes` each.
        """
        for file, number in self.files_of(contig):
            yield from file.slabs(number, start, end, slab_bytes)

    def strands(self, settings: ParseSettings) -> dict[Path, FileStrands]:
        """Return, for each file, the rules by which its reads' original strands are found."""
        rules = rules_of(settings)
        if rules not in self._strands:
            each, found = rules * len(self.groups) if len(rules) == 1 else rules, {}
            firsts = [number for number, group in enumerate(self.groups) if group.name is None]
            for file, (first, end) in enumerate(itertools.pairwise([*firsts, len(self.groups)])):
                names = [group.name or "" for group in self.groups[first + 1 : end]]
                by_bowtie = any(map(_BOWTIE.match, self.opened[file].header.values("PG", "ID")))
                found[self.groups[first].path] = file_strands(file, first, names, each[first:end], by_bowtie)
            for origin, opened, _ in self.recovered:
                found[opened.file.path] = found[origin]._replace(is_recovered=True)
            self._strands[rules] = found
        if settings.has_molecules:
            return {path: own._replace(has_molecules=True) for path, own in self._strands[rules].items()}
        return self._strands[rules]

    def warn_of_skipped_contigs(self) -> None:
        """Log a warning if reads lie on contigs that the reference lacks."""
        self.reference.warn_of_unknown(self.label, "reads", self._skipped)

    def _add(self, path: Path) -> None:
        """Open one file, check it against the reference, and note its contigs, read groups and sample names."""
        header = read_header(path)
        names, lengths = header.names, header.lengths
        if "queryname" in header.values("HD", "SO"):
            raise TapwoodError(f"{path}: sorted by name, not by position; run samtools sort and samtools index on it")
        if RESTORED in header.values("PG", "DS"):
            raise TapwoodError(
                f"{path}: a modBAM, whose converted bases were restored, so it shows no methylation; give the reads "
                "that it was made from"
            )
        self.reference.check_lengths(path, dict(zip(names, lengths, strict=True)))
        file = CramFile(path, lengths, self.reference) if header.is_cram else BamFile(path, header)
        self.opened.append(Opened(file, header))

        with_reads = {names[number]: number for number in file.volumes}
        if self.reference.lengths.keys().isdisjoint(with_reads or names):
            raise self.reference.mismatch(path, with_reads or names)
        self.reference.check_names(
            path, [name for name in names if name in with_reads or name in self.reference.lengths]
        )
        for contig, number in with_reads.items():
            if contig in self.reference.lengths:
                self._files.setdefault(contig, []).append((file, number))
                self.volumes[contig] = self.volumes.get(contig, 0) + file.volumes[number]
            else:
                self._skipped[contig] = None
        named = sorted(set(header.values("RG", "ID")), key=group_key)
        self.groups += [ReadGroup(path, name) for name in (None, *named)]
        if len(self.groups) > MOST_GROUPS:
            raise TapwoodError(
                f"{path}: the limit is {MOST_GROUPS:,} read groups in a sample; join them with samtools addreplacerg"
            )
        self.sample_names = list(dict.fromkeys(self.sample_names + header.values("RG", "SM")))


def noting_groups(settings: ParseSettings) -> ParseSettings:
    """Return settings under which each read's group is looked up.

    Fragments of one name in two lanes then get different ids.
    """
    return dataclasses.replace(settings, strand_rules=tuple(rule | SURVEY for rule in rules_of(settings)))
