"""Read a FASTA file by position, from any thread."""

import contextlib
import copy
import ctypes
import difflib
import hashlib
import logging
import os
import re
import threading
import weakref
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import pysam

from tapwood.genome.bases import CODES, SPELT_CODES, N, encode_into
from tapwood.genome.indexing import build_indexes, check_passed_over, repeated_names
from tapwood.hts.bgzf import HEADER_SIZE, is_bgzf
from tapwood.hts.fit.fai import fai_fits
from tapwood.hts.htslib import htslib, pointer_from
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import cache_root, require_file
from tapwood.runtime.native import bytes_at, libc

log = logging.getLogger(__name__)

pysam.set_verbosity(0)  # htslib would print its own account of each failure above our one line

_SAM_NAME = re.compile(r"(?![*=])[0-9A-Za-z!#$%&*+./:;=?@^_|~-]+")
"""Matches the names that SAM allows for a contig."""


class _OpenFasta:
    """An htslib handle on an indexed FASTA, which only one thread may use."""

    def __init__(self, path: Path) -> None:
        self._index = pointer_from("fai_load3", os.fsencode(path), None, None, 0)
        weakref.finalize(self, htslib.fai_destroy, self._index)

    def read(self, contig: str, start: int, table: np.ndarray, codes: np.ndarray) -> None:
        """Fill `codes` with the codes that `table` has for the bases of a contig from the 0-based position `start`."""
        first, last, length = ctypes.c_int64(start), ctypes.c_int64(start + len(codes) - 1), ctypes.c_int64()
        text = pointer_from("faidx_fetch_seq64", self._index, contig.encode(), first, last, ctypes.byref(length))
        try:
            if length.value != len(codes):
                raise OSError("the contig is cut short")
            encode_into(bytes_at(text, len(codes)), table, codes)
        finally:
            libc.free(text)


class Reference:
    """A plain or bgzipped FASTA. If no index fits it, one is built in the cache folder, never beside it.

    If reads are to be aligned to it, `to_align` is its path as the user gave it. All of its contigs then go into a BAM,
    so names that are repeated or that SAM forbids are refused.
    """

    _table = CODES

    def __init__(self, path: Path, to_align: Path | None = None) -> None:
        self.path = require_file(path)
        self.indexed_path, repeated = _indexed(path)
        """The path beside which the FASTA's indexes lie: `path` itself, or a link to it in the cache folder."""
        self._local = threading.local()
        try:
            with pysam.FastaFile(str(self.indexed_path)) as file:
                self.lengths: dict[str, int] = dict(zip(file.references, file.lengths, strict=True))
                """The length of each contig, in the file's order."""
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="replace")
            raise TapwoodError(f"{to_align or path}: the contig name {name!r} is not ASCII; rename it") from error
        except (OSError, ValueError) as error:
            raise TapwoodError(f"{self.path}: its index is unreadable; run samtools faidx on it") from error
        if to_align:
            _check_for_sam(to_align, self.lengths, repeated)
        elif repeated:
            log.warning(
                "%s: several contigs have one name (%s), and only the first is used; rename or remove the others",
                *(path, name_a_few(repeated)),
            )

    @property
    def longest(self) -> int:
        """The length of the longest contig."""
        return max(self.lengths.values())

    def spelt(self) -> Self:
        """Return a view whose `fetch` gives `SPELT_CODES`, and so tells an IUPAC code from an N."""
        view = copy.copy(self)
        view._table = SPELT_CODES
        return view

    def fetch(self, contig: str, start: int, end: int) -> np.ndarray:
        """Return the uint8 base codes of a 0-based, half-open range, with N for any part beyond the contig's ends."""
        codes = np.empty(end - start, np.uint8)
        first, last = max(start, 0), min(end, self.lengths[contig])
        codes[: first - start] = codes[max(last - start, 0) :] = N
        if first < last:
            try:
                if not hasattr(self._local, "file"):
                    self._local.file = _OpenFasta(self.indexed_path)
                self._local.file.read(contig, first, self._table, codes[first - start : last - start])
            except OSError as error:
                raise TapwoodError(
                    f"{self.path}: cannot read {contig}:{first + 1}-{last}; the file is truncated or its index is "
                    "stale, so fetch it again or run samtools faidx on it"
                ) from error
        return codes

    def mismatch(self, source: Path | str, contigs: Collection[str]) -> TapwoodError:
        """Return the error for a file whose contigs are not this reference's. It shows names from both."""
        return TapwoodError(
            f"{source}: its contigs ({name_a_few(contigs)}) are not in the reference {self.path} "
            f"({name_a_few(self.lengths)}); use files of one genome build, with one style of contig names"
        )

    def no_such_contig(self, setting: str, contig: str) -> TapwoodError:
        """Return the error for an unknown contig that a user typed. It offers the names that are most like it."""
        alike = [name for name in self.lengths if bare_name(contig).lower() in name.lower()]
        offered = alike or difflib.get_close_matches(contig, self.lengths) or self.lengths
        return TapwoodError(
            f"{setting}: {contig} is not in the reference {self.path}; name one of its contigs ({name_a_few(offered)})"
        )

    def check_names(self, source: Path | str, contigs: Collection[str]) -> None:
        """Refuse a file whose contigs are all unknown, or that adds or drops the `chr` of one of this reference's.

        One shared name proves little: a spike-in control has the same one in both styles.
        """
        unknown = [name for name in contigs if name not in self.lengths]
        if unknown and len(unknown) == len(contigs):
            raise self.mismatch(source, contigs)
        unmatched = self.lengths.keys() - contigs
        if restyled := [name for name in unknown if not unmatched.isdisjoint([bare_name(name), f"chr{name}"])]:
            raise self.mismatch(source, restyled)

    def warn_of_unknown(self, source: Path | str, things: str, contigs: Iterable[str]) -> None:
        """Warn that a file's entries are skipped on those of `contigs` that this reference lacks.

        `things` is the plural noun for those entries, such as "regions".
        """
        if unknown := [name for name in contigs if name not in self.lengths]:
            log.warning(
                "%s: skipping the %s on %d contig(s) that %s lacks (%s)",
                *(source, things, len(unknown), self.path, name_a_few(unknown)),
            )

    def check_lengths(self, source: Path | str, contigs: Mapping[str, int]) -> None:
        """Refuse a file that gives one of this reference's contigs another length."""
        for name, length in contigs.items():
            if self.lengths.get(name, length) != length:
                raise TapwoodError(
                    f"{source}: contig {name} has {length:,} bases, but {self.lengths[name]:,} in the reference "
                    f"{self.path}; use files of one genome build"
                )


def bare_name(contig: str) -> str:
    """Return a contig's name without any `chr` prefix, so that it is the same in both common styles."""
    return contig.removeprefix("chr")


def name_a_few(contigs: Collection[str]) -> str:
    """Return the first three contig names as text for a message."""
    names = [name if name.isprintable() and name == name.strip() else repr(name) for name in list(contigs)[:3]]
    return ", ".join(names) + (", ..." if len(contigs) > 3 else "")


def _check_for_sam(path: Path, names: Iterable[str], repeated: Collection[str]) -> None:
    if repeated:
        raise TapwoodError(
            f"{path}: several contigs have one name ({name_a_few(repeated)}); rename or remove all but one of each"
        )
    if illegal := [name or "one is empty" for name in names if not _SAM_NAME.fullmatch(name)]:
        raise TapwoodError(
            f"{path}: SAM forbids some of its contig names ({name_a_few(illegal)}); rename them in ASCII, without "
            "commas, quotes, brackets or backslashes, and without * or = at the start"
        )


def _indexed(path: Path) -> tuple[Path, list[str]]:
    """Return the FASTA's own path if its indexes fit it, or else a link in the cache folder with indexes of its own.

    Also return the names that several contigs have. An index leaves out all but the first of those, and so never fits.
    """
    with path.open("rb") as file:
        head = file.read(HEADER_SIZE)
    if head.startswith(b"\x1f\x8b") and not is_bgzf(head):
        raise TapwoodError(f"{path}: compressed with gzip, which cannot be read by position; recompress it with bgzip")
    if fai_fits(path):
        return path, []

    root = cache_root()
    if root is None:
        raise TapwoodError(
            f"{path}.fai: missing or made for another file, and there is nowhere to build one; run samtools faidx on "
            f"{path.name}"
        )
    status = path.stat()
    key = hashlib.sha256(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()[:16]
    link = root / "references" / key / "reference.fa"
    if not (fits := fai_fits(link)):
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another run's link leads to the same file
            link.symlink_to(path.resolve())
        build_indexes(path, link)
    check_passed_over(path, link)
    return link, [] if fits or fai_fits(link) else repeated_names(path)
