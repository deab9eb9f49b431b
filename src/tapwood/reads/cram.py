"""Stream one range of a CRAM file as BAM records, which pysam's own htslib decodes."""

import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from tapwood.genome.reference import Reference
from tapwood.hts.fit.reads import find_index
from tapwood.hts.htslib import htslib, pointer_from
from tapwood.hts.index import read_cram_volumes
from tapwood.hts.raw_records import END_OF_RANGE, write_records
from tapwood.reads.records import CORRUPT, NO_CONTIG, TYPICAL_RATIO, UNSORTED, Slab, Tags, find_records, refuse_too_long
from tapwood.runtime.errors import TapwoodError

_OPTIONS = {
    Tags.NONE: (b"required_fields=0x7ff", b"decode_md=0"),
    Tags.STORED: (b"required_fields=0x1fff", b"decode_md=0"),
    Tags.AS_SAM: (),
}
"""htslib's options for each choice of tags.

In `required_fields`, 0x7ff asks for SAM's 11 mandatory fields, and 0x1fff for the tags too.
"""
_UNPLACED = -2
"""The contig number by which an htslib query asks for the records that lie on no contig."""
_LARGEST_BUFFER = 24 << 20
"""The cap on the bytes of one buffer of records, small enough for the allocator to use its memory again."""


class OpenCram:
    """htslib's handles to an open CRAM file and its index, for one thread. They close when this object is freed."""

    def __init__(self, path: Path, index: Path, reference: Reference, tags: Tags) -> None:
        with contextlib.ExitStack() as stack:
            self.file = pointer_from("hts_open", os.fsencode(path.absolute()), b"r")
            stack.callback(htslib.hts_close, self.file)
            htslib.hts_set_fai_filename(self.file, os.fsencode(reference.indexed_path.absolute()))
            options = ctypes.c_void_p()
            for option in _OPTIONS[tags]:
                htslib.hts_opt_add(ctypes.byref(options), option)
            htslib.hts_opt_apply(self.file, options)
            htslib.hts_opt_free(options)
            stack.callback(htslib.sam_hdr_destroy, pointer_from("sam_hdr_read", self.file))
            self.index = pointer_from("sam_index_load2", self.file, os.fsencode(path), os.fsencode(index.absolute()))
            stack.callback(htslib.hts_idx_destroy, self.index)
            self.record = pointer_from("bam_init1")
            stack.callback(htslib.bam_destroy1, self.record)
            weakref.finalize(self, stack.pop_all().close)


class CramFile:
    """An indexed CRAM file. Any number of threads may read it at once."""

    def __init__(self, path: Path, lengths: list[int], reference: Reference) -> None:
        self.path = path
        self.index_path = find_index(path, "cram")
        self._reference = reference
        self._local = threading.local()
        self.volumes = read_cram_volumes(self.index_path, lengths)
        """The compressed bytes of each 16 kb tile, by the contig's number in the header."""

    def slabs(self, contig: int, start: int, end: int, slab_bytes: int, tags: Tags = Tags.NONE) -> Iterator[Slab]:
        """Yield all records that overlap the range, in buffers of about `slab_bytes` each, or `_LARGEST_BUFFER`."""
        try:
            if not hasattr(self._local, tags.name):
                setattr(self._local, tags.name, OpenCram(self.path, self.index_path, self._reference, tags))
            handle = getattr(self._local, tags.name)
            span = ctypes.c_int64(max(start, 0)), ctypes.c_int64(end)
            iterator = pointer_from("sam_itr_queryi", handle.index, _UNPLACED if contig == NO_CONTIG else contig, *span)
        except OSError as error:
            raise self._undecodable() from error
        try:
            status = 0
            while status != END_OF_RANGE:
                data, status = write_records(
                    handle.file, iterator, handle.record, status, min(slab_bytes, _LARGEST_BUFFER)
                )
                walk = find_records(data, 0, contig, end)
                if walk.status == CORRUPT:
                    refuse_too_long(self.path, data, walk.stop)
                if status < END_OF_RANGE or walk.status in (CORRUPT, UNSORTED):
                    raise self._undecodable()
                yield walk.slab
        finally:
            htslib.hts_itr_destroy(iterator)

    def unplaced(self, slab_bytes: int) -> Iterator[Slab]:
        """Yield the records that lie on no contig, with all their tags."""
        return self.slabs(NO_CONTIG, 0, 1 << 31, slab_bytes, Tags.AS_SAM)

    def text_ratio(self) -> float:
        """Return the inflated bytes for each compressed byte. For a CRAM this is assumed, not measured."""
        return TYPICAL_RATIO

    def _undecodable(self) -> TapwoodError:
        return TapwoodError(
            f"{self.path}: cannot be decoded; it is damaged, or was not written against {self._reference.path}, so "
            "check it with samtools view -T and give the reference that it was made with"
        )
