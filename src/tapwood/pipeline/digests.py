"""Know a file by what it holds, whatever its date, without reading 100 GB."""

import contextlib
import hashlib
import os
import stat
import zlib
from pathlib import Path
from typing import BinaryIO

from tapwood.pipeline.journal import Journal

_MOST_READ_WHOLE = 64 << 20  # A file of up to this many bytes is quick to read, and so is never sampled.
_BLOCKS = 64  # A sample has only this many blocks, since each costs a seek and a cohort has hundreds of files.
_BLOCK_BYTES = 64 << 10  # Each has this many bytes, the most that a BGZF block can have.
_STARTS_OF_READS = (b"BAM\x01", b"CRAM", b"@")
_GZIP = 16 + zlib.MAX_WBITS  # This tells zlib to expect gzip's header.
_HEX_DIGITS = 24  # A digest keeps 96 bits, which is short to store and too many to collide by chance.


def digest_of(path: Path, may_sample: bool = False) -> str:
    """Return a hash of the file's size and bytes, or of evenly spaced blocks of a large BAM, CRAM or FASTQ file.

    The blocks include the first and the last. Other reads differ in all of them, and an edit to compressed reads moves
    all that follows it. Any other file is read whole unless `may_sample`, since masking a FASTA changes a few places
    and keeps its size.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        found = hashlib.sha256(b"%d\n" % size)
        if size > _MOST_READ_WHOLE and (may_sample or _holds_reads(file)):
            for block in range(_BLOCKS):
                found.update(os.pread(file.fileno(), _BLOCK_BYTES, (size - _BLOCK_BYTES) * block // (_BLOCKS - 1)))
        else:
            found.update(hashlib.file_digest(file, "sha256").digest())
    return found.hexdigest()[:_HEX_DIGITS]


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:_HEX_DIGITS]


class Digests:
    """This cache of digests reads a file again only once its size, its dates or its inode have changed.

    One of the dates is that of the inode's last change, which no program can set back. Losing the journal costs only
    the time to read the files again.
    """

    def __init__(self, path: Path) -> None:
        self._journal = Journal(path)

    def of(self, name: str, may_sample: bool = False) -> str | None:
        """Return a file's digest, or None if the name is not that of a readable regular file."""
        try:
            status = os.stat(name)  # noqa: PTH116 (planning asks for thousands)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        known = self._journal.get(name)
        if not known or known["state"] != state:
            if not os.access(name, os.R_OK):  # The job that opens it will report that.
                return None
            self._journal.update({name: {"state": state, "digest": digest_of(Path(name), may_sample)}})
        return self.last_of(name)

    def last_of(self, name: str) -> str | None:
        """Return the digest that a file had when it was last seen, or None if it never was."""
        known = self._journal.get(name)
        return known["digest"] if known else None


def _holds_reads(file: BinaryIO) -> bool:
    head = os.pread(file.fileno(), _BLOCK_BYTES, 0)
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(_GZIP).decompress(head, _BLOCK_BYTES)
    return head.startswith(_STARTS_OF_READS)
