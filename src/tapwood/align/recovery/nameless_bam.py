"""Hold an indexed BAM in temporary files that have no names, and so never outlive their run, however that ends."""

import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tapwood.align.bam_writer import Part, add_parts
from tapwood.hts import bgzf
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.hts.tabix import bam_index
from tapwood.output.files import OutputFile
from tapwood.output.text import Lines
from tapwood.reads.bam import BamFile
from tapwood.reads.header import Header


def write_nameless_bam(header: Header, parts: Iterable[Part]) -> tuple[BamFile, int]:
    """Return the parts as an open BAM, and the number of its reads that are marked as duplicates.

    Its path is that of a descriptor, which stays open for as long as the `BamFile` lives.
    """
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        output = OutputFile(file, Path(tempfile.gettempdir()), header)
        output.add("", output.piece_of(Lines.unplaced(header.encode())))
        duplicates = add_parts(output, header, parts)
        file.write(bgzf.EOF_BLOCK)
        file.flush()
        chunks = {contig: np.concatenate(some) for contig, some in output.chunks.items()}
        with tempfile.TemporaryFile() as index:
            index.write(bam_index(chunks, header.names, output.unmapped, max(header.lengths) > LINEAR_INDEX_LIMIT))
            index.seek(0)
            opened = BamFile(Path(f"/dev/fd/{file.fileno()}"), header, Path(f"/dev/fd/{index.fileno()}"))
    except BaseException:
        file.close()
        raise
    weakref.finalize(opened, file.close)
    return opened, duplicates
