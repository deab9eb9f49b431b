"""Index a FASTA through a link in another folder, since its own folder may not be ours to write in."""

import codecs
import logging
from collections import Counter
from pathlib import Path

import pysam

from tapwood.hts.fit.fai import Contig, fai_fits, read_fai
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file

log = logging.getLogger(__name__)


def build_indexes(path: Path, link: Path) -> None:
    """Write a `.fai` and a `.gzi` beside a link to the FASTA."""
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise TapwoodError(f"{path}: begins with a byte order mark, which htslib cannot index; save it as ASCII")
    with whole_file(Path(f"{link}.fai")) as fai, whole_file(Path(f"{link}.gzi")) as gzi:
        try:
            pysam.faidx(str(link.absolute()), "--fai-idx", str(fai.absolute()), "--gzi-idx", str(gzi.absolute()))
        except pysam.SamtoolsError as error:
            raise TapwoodError(
                f"{path}: cannot be indexed; it is truncated, or not a FASTA with lines of even length and one kind of "
                f"line end (LF or CRLF), plain or compressed with bgzip (not gzip), or {link.parent} is full"
            ) from error


def repeated_names(path: Path) -> list[str]:
    """Read all of a FASTA, and return the names that more than one of its contigs has."""
    with pysam.FastxFile(str(path), persist=False) as file:
        return [name for name, count in Counter(str(contig.name) for contig in file).items() if count > 1]


def check_passed_over(path: Path, link: Path) -> None:
    """Warn if the FASTA has an index of its own that does not fit, so that the link's is used in its place.

    Raise `TapwoodError` if the two indexes show that the FASTA is truncated.
    """
    if _is_cut(read_fai(path), read_fai(link)):
        raise TapwoodError(
            f"{path}: ends sooner than {path.name}.fai says; if it is truncated fetch it again, or else run samtools "
            "faidx on it"
        )
    names = [f"{path}.fai", f"{path}.gzi"] if Path(f"{link}.gzi").stat().st_size else [f"{path}.fai"]
    if all(Path(name).exists() for name in names) and not fai_fits(path) and fai_fits(link):
        log.warning(
            "%s: does not fit %s, so an index in %s is used; run samtools faidx on that file to mend it",
            *(" or ".join(names), path.name, link.parent),
        )


def _is_cut(before: list[Contig], now: list[Contig]) -> bool:
    """Return whether a new index has contigs at the same offsets as an old one, but fewer bases in all."""
    starts_alike = all((old.name, old.offset) == (new.name, new.offset) for old, new in zip(before, now, strict=False))
    return starts_alike and sum(contig.length for contig in now) < sum(contig.length for contig in before)
