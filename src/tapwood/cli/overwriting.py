"""Refuse an output that would destroy an input, another output, or a file of another kind."""

import contextlib
import enum
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import descriptor_of, is_compressed, is_stream, target_of

_HEAD_BYTES = 1 << 16
"""The number of bytes at a file's start from which its kind is told."""
_GZIP = 16 + zlib.MAX_WBITS
"""The `wbits` with which zlib reads gzip."""
_INDEXES = (".bai", ".csi", ".crai", ".tbi", ".fai", ".gzi")
_TITLES = rb"(?:(?:#|track\b|browser\b).*\n|\s*\n)*+"
"""Matches the comments, track and browser lines and blank lines that may open a BED."""


class Kind(enum.Enum):
    """A kind of file. Each has its name in words, a pattern for how it begins once inflated, and its usual suffixes.

    A file is of the first kind whose pattern matches.
    """

    BAM = "a BAM", rb"BAM\x01", (".bam",)
    MODBAM = "a modBAM of Tapwood's", rb"BAM\x01", ()
    CRAM = "a CRAM", rb"CRAM[\x01-\x04]", ()
    INDEX = "an index", rb"(BAI|CSI|TBI)\x01|\S+(\t\d+){4}\n", _INDEXES
    VCF = "a VCF or BCF", rb"##fileformat=VCF|BCF\x02", (".vcf", ".bcf")
    FASTA = "a FASTA", rb">", ()
    SAM = "a SAM", rb"@[A-Z]{2}\t", ()
    FASTQ = "a FASTQ", rb"@", (".fq", ".fastq")
    MODEL = "a model", rb"(?s)PK\x03\x04.{26}model\.json", (".tapwood", ".model")
    PICTURE = "a picture", rb"(?s)\x89PNG|%PDF|<.{0,1000}svg", (".png", ".svg", ".pdf")
    BIGWIG = "a bigWig", rb"\x26\xfc\x8f\x88", (".bw", ".bigwig")
    JSON = "a JSON file", rb"\s*\{", (".json",)
    CPG_BED = "a CpG BED", rb"#chr\tstart\tend\tname\tbeta_est\t", (".bed",)
    HAPLOTYPE_BED = "a BED of haplotypes", rb"#chr\tstart\tend\tphase_set\tmod_1\t", (".bed",)
    ASM = "a BED of called allele-specific regions", rb"#chr\tstart\tend\tphase_set\tcpgs\t", (".bed",)
    PER_READ = "a table of fragments", rb"#chr\tstart\tend\tname\tmapq\t", (".bed",)
    SEGMENTS = "a BED of segments", rb"#chr\tstart\tend\tchange\t", (".bed",)
    MOLECULES = "a BED of molecules", rb"#chr\tstart\tend\tref\talt\t", (".bed",)
    # A BED of regions has nothing or a name after the end. A table of methylation has a number there, or more columns.
    REGIONS = (
        "a BED of regions",
        _TITLES + rb"\S+[\t ]\d+[\t ]\d+([\t ](?![\d.]*\d\s|NA\s)\S+([\t ]\S+){0,2})?\r?$",
        (".bed",),
    )
    PAT = "a PAT", rb"\S+\t\d+\t[CT.]+\t\d+$", (".pat",)
    TABLE = (
        "a table of methylation",
        rb"#chr\t|chrBase\t|track type=bedGraph|" + _TITLES + rb"\S+\t\d+\t(\d+|[-+])\t",
        (".bed", ".bedgraph", ".bedmethyl", ".cov"),
    )

    def __init__(self, words: str, start: bytes, suffixes: tuple[str, ...]) -> None:
        self.words, self.start, self.suffixes = words, start, suffixes


def refuse_overwriting(inputs: Iterable[Path | str | None], outputs: Iterable[tuple[Path | None, Kind]]) -> None:
    """Refuse an output that would replace an input, an input's index, another output, or a file of another kind.

    The indexes that are written beside an output are checked too. A path that is None was not given.
    """
    taken: dict[object, str] = {}
    for path in map(Path, filter(None, inputs)):
        taken |= {_identity(index): f"the index of the input {path}" for index in _indexes_read(path)}
        taken[_identity(path)] = f"an input ({path})"
    for output, kind in outputs:
        if output is None:
            continue
        if streams := is_stream(output):
            _check_stream(output, kind)
        written = {output: kind} | dict.fromkeys([] if streams else _indexes_written(output, kind), Kind.INDEX)
        for path in written:
            if role := taken.get(_identity(path)):
                raise TapwoodError(f"{path}: is also {role}; give each output a name of its own")
        for path, its_kind in written.items():
            if not streams:  # a file behind a descriptor is added to, so it may hold anything
                _refuse_other_kind(path, its_kind)
            taken[_identity(path)] = f"another output ({path})"


def _check_stream(output: Path, kind: Kind) -> None:
    """Refuse a stream for a format that cannot be streamed, and a descriptor that is not open.

    A bigWig's header is written last, and a BCF or a simulated BAM is read again before it is done.
    """
    if kind in (Kind.BIGWIG, Kind.BAM) or output.suffix.lower() == ".bcf":
        raise TapwoodError(
            f"{output}: is a pipe, a device or a descriptor, and this format cannot be streamed; name a file"
        )
    # A descriptor that is closed now could later be the number of a file that the run itself opens.
    if (descriptor := descriptor_of(output)) and not descriptor.exists():
        raise TapwoodError(f"{output}: no such descriptor is open; redirect it in the shell, or name a file")


def _identity(path: Path) -> object:
    """Return a key that is the same for every name of a file, hard links included.

    If there is no file yet, the key is the same for every spelling of the name.
    """
    try:
        status = (descriptor_of(path) or path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _indexes_read(path: Path) -> list[Path]:
    """Return every name that an input's index may have. That of `a.bam` may be `a.bam.bai`, but also `a.bai`."""
    names = (path, target_of(path))
    short = [name.parent / f"{name.stem}{suffix}" for name in names for suffix in (".bai", ".csi", ".crai")]
    return short + [Path(f"{name}{suffix}") for name in names for suffix in _INDEXES]


def _indexes_written(path: Path, kind: Kind) -> list[Path]:
    """Return the indexes that writing an output may write, or remove as it does an earlier run's of the other kind."""
    suffixes = (".bai", ".csi") if kind in (Kind.BAM, Kind.MODBAM) else (".tbi", ".csi") if is_compressed(path) else ()
    return [Path(f"{name}{suffix}") for name in (path, target_of(path)) for suffix in suffixes]


def _refuse_other_kind(path: Path, kind: Kind) -> None:
    """Refuse to replace a file that holds something of another kind.

    If its content is not recognised, as when it is damaged, its suffix decides.
    """
    if not path.is_file() or not (head := _head(path)):
        return
    suffixes = {Path(name.name.lower().removesuffix(".gz")).suffix for name in (path, target_of(path))}
    found = next((each for each in Kind if re.match(each.start, head, re.MULTILINE)), None)
    found = Kind.INDEX if ".crai" in suffixes else found  # its six numbers could be a table's
    found = Kind.MODBAM if found == Kind.BAM and _is_modbam(path) else found
    if found != kind and (found or suffixes.isdisjoint(kind.suffixes)):
        holds = f"is {found.words}, and not" if found else "exists, and is not"
        raise TapwoodError(f"{path}: {holds} {kind.words}; remove it first, or give the output another name")


def _is_modbam(path: Path) -> bool:
    """Return whether a BAM is one of Tapwood's modBAMs.

    The whole header is read, since the line that says so follows those of the contigs, which may be thousands.
    """
    from tapwood.reads.header import RESTORED, read_header

    with contextlib.suppress(TapwoodError):
        return RESTORED in read_header(path).values("PG", "DS")
    return False


def _head(path: Path) -> bytes:
    """Return a file's first bytes, inflated if it is gzipped."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    with contextlib.suppress(zlib.error):
        return zlib.decompressobj(_GZIP).decompress(head, _HEAD_BYTES)
    return head
