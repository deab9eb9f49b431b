"""Walk the records of a VCF or BCF through cyvcf2, turning each kind of damage into one clear error."""

import contextlib
import re
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from cyvcf2 import VCF, Variant
from cyvcf2.cyvcf2 import set_htslib_log_level

from tapwood.genome.regions import Regions
from tapwood.hts.bgzf import EOF_BLOCK, HEADER_SIZE, MAX_BLOCK, is_bgzf
from tapwood.hts.fit.bins import bins_fit
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file
from tapwood.truth.mending import mend
from tapwood.truth.variant_lines import Query, indexed_lines, is_text, variant_lines

_SEEK_GAP = 50_000
"""Intervals up to this many bases apart are read in one query, since each query inflates at least one block again."""
_FORMAT_COLUMN = 8
"""The index of FORMAT, which is also the number of columns that every record must have."""
_WARNINGS_LOCK = threading.Lock()

set_htslib_log_level(0)  # cyvcf2 has its own copy of htslib, so this silences nothing else.


class VcfFile:
    """One pass over a plain, gzipped or bgzipped VCF, or a BCF. Use it in a `with` statement."""

    def __init__(self, path: Path, check_quality: bool = True) -> None:
        self.path, self._check_quality = require_file(path), check_quality
        try:
            _check_ending(path)
            self._vcf = VCF(str(path.absolute()), lazy=True)
            header = [line.info(extra=True) for line in self._vcf.header_iter() if line.type == "CONTIG"]
            self.samples: list[str] = self._vcf.samples
            self.header: str = self._vcf.raw_header
            self.has_probabilities = bool(re.search(r"^##FORMAT=<ID=ML,.*?Type=Float", self.header, re.M))
            """Whether the header declares FORMAT `ML` as numbers."""
        except TapwoodError:
            raise
        except UnicodeDecodeError as error:
            raise TapwoodError(f"{path}: its header is not UTF-8, as VCF must be; convert it with iconv") from error
        except Exception as error:  # cyvcf2 raises the base class
            raise TapwoodError(f"{path}: not a VCF or BCF, or its header is damaged; check the file") from error
        self.contigs: dict[str, int | None] = {line["ID"]: _length(line) for line in header}
        """The contigs of the header and the index, and of the records read so far, with any declared lengths."""
        self.skipped: dict[str, None] = {}
        """The unwanted contigs of the records read so far."""
        self._kept: list[str] | None = None

    def keep_sample(self, name: str) -> None:
        """Parse only one sample's column of the records, which saves most of the time in a large cohort's file."""
        self._kept = [name] if len(self.samples) > 1 else None
        if self._kept and not is_text(self.path):
            self._vcf.set_samples(self._kept)

    def __enter__(self) -> "VcfFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._vcf.close()

    def records(self, contigs: Iterable[str], regions: Regions | None = None) -> Iterator[Variant]:
        """Yield each record on `contigs` that has an ALT, once. With an index, those far from `regions` are skipped."""
        wanted = set(contigs)
        # cyvcf2 hands over the half-parsed record, which can crash it, when a bad line is on an undeclared contig.
        for name in wanted.difference(self.contigs):
            with contextlib.suppress(Exception):
                self._vcf.add_to_header(f"##contig=<ID={name}>")
        contig, start, is_wanted = "", -1, False
        try:
            for record in self._read(regions):
                if contig != record.CHROM:
                    if record.end <= record.start:
                        raise ValueError("a record without a REF")
                    contig = record.CHROM
                    is_wanted = contig in wanted
                    self.contigs.setdefault(contig)
                    if not is_wanted:
                        self.skipped[contig] = None
                start = record.start
                if is_wanted and record.ALT:
                    yield record
        except TapwoodError:
            raise
        except Exception as error:
            place = f"after {contig}:{start + 1}" if contig else "at the first record read"
            raise TapwoodError(
                f"{self.path}: truncated or damaged {place}; fetch or write it again, and rebuild any index"
            ) from error

    def _read(self, regions: Regions | None) -> Iterator[Variant]:
        index = self._index()
        if regions is None or index is None:
            return self._parsed(variant_lines(self.path)) if is_text(self.path) else self._vcf
        queries = [query for contig in regions if contig in self.contigs for query in _queries(contig, regions[contig])]
        if is_text(self.path):
            return self._parsed(indexed_lines(self.path, index, queries))
        return self._from_bcf(queries)

    def _index(self) -> Path | None:
        """Return the file's index, or None if it has none or one that does not fit.

        An index that does not fit would hide records, so the file is then read from the start.
        """
        indexes = [index for suffix in (".csi", ".tbi") if (index := Path(f"{self.path}{suffix}")).is_file()]
        return indexes[0] if indexes and all(bins_fit(self.path, index) for index in indexes) else None

    def _parsed(self, chunks: Iterable[bytes]) -> Iterator[Variant]:
        """Mend each run of lines, and yield its records as cyvcf2 parses them from a temporary file."""
        header = self._vcf.raw_header.encode()
        for lines in filter(None, (mend(chunk, self.path, self._check_quality) for chunk in chunks)):
            with contextlib.ExitStack() as stack:
                try:  # cyvcf2 parses only files
                    temporary = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".vcf"))
                    temporary.writelines([header, lines])
                    temporary.flush()
                except OSError as error:
                    raise TapwoodError(
                        f"{self.path}: reading it needs a temporary file ({error.strerror}); set TMPDIR to a free disk"
                    ) from error
                yield from stack.enter_context(contextlib.closing(VCF(temporary.name, lazy=True, samples=self._kept)))

    def _from_bcf(self, queries: list[Query]) -> Iterator[Variant]:
        for query in queries:
            found = self._vcf(f"{{{query.contig}}}:{query.start + 1}-{query.end}")
            with _WARNINGS_LOCK, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "no intervals found")
                record = next(found, None)
            while record is not None:
                if record.start >= query.done:
                    yield record
                record = next(found, None)
            # A query ends silently at a corrupt block. htslib remembers the fault, and a plain read raises it.
            next(self._vcf, None)


def genotypes_of(record: Variant) -> list[list[int]]:
    """Return each sample's alleles, followed by whether they are phased, or nothing if the record has no GT.

    This also unpacks the record, without which cyvcf2 crashes on `FORMAT`.
    """
    try:
        return record.genotypes or []
    except Exception:  # cyvcf2 has no safer test for a GT on a lazy record
        return []


def _length(contig_line: dict) -> int | None:
    length = contig_line.get(b"length") or contig_line.get("length", "")  # cyvcf2 gives some keys as bytes
    return int(length) if length.isdigit() else None


def _queries(contig: str, intervals: np.ndarray) -> list[Query]:
    """Return queries that cover a contig's sorted intervals, joining those within `_SEEK_GAP` of each other."""
    apart = intervals[1:, 0] - intervals[:-1, 1] > _SEEK_GAP
    starts, ends = intervals[np.append(True, apart), 0].tolist(), intervals[np.append(apart, True), 1].tolist()
    return [Query(contig, *span) for span in zip(starts, ends, [-1, *ends], strict=False)]


def _check_ending(path: Path) -> None:
    """Refuse the truncations that htslib accepts: between two BGZF blocks, and inside the last line of plain text."""
    with path.open("rb") as file:
        head = file.read(HEADER_SIZE)
        file.seek(max(path.stat().st_size - MAX_BLOCK, 0))
        tail = file.read()
    if is_bgzf(head):
        whole = tail.endswith(EOF_BLOCK)
    elif head.startswith(b"##") and not tail.rstrip(b" ").endswith(b"\n"):
        *_, previous, last = [b"", *tail.split(b"\n")]
        whole = _is_whole_line(last.split(b"\t"), previous.count(b"\t") + 1)
    else:
        whole = True
    if not whole:
        raise TapwoodError(f"{path}: truncated, since its end is missing; fetch or write it again")


def _is_whole_line(columns: list[bytes], expected: int) -> bool:
    """Tell whether a last line has the `expected` columns, and its last sample a value for each key of FORMAT."""
    if len(columns) < max(expected, _FORMAT_COLUMN):
        return False
    return len(columns) == _FORMAT_COLUMN or columns[-1].count(b":") >= columns[_FORMAT_COLUMN].count(b":")
