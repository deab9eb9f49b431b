"""Join the windows' pieces into output files, which appear under their names only when they are whole and indexed."""

import contextlib
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.hts.tabix import Columns, bam_index, tabix_index
from tapwood.output.pieces import Deflater, Piece, by_level, make_piece
from tapwood.output.text import Lines
from tapwood.reads.header import Header
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import STANDARD_OUTPUT, is_compressed, is_stream, target_of, whole_file

Layout = Columns | Header | None
"""A layout tells a file's index what it needs: a table's columns or a BAM's header. None means no index."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the output in the error of a write that fails, as on a full disk. The system's own error names no file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TapwoodError(f"{path}: cannot be written ({error.strerror}); free some space") from error


class OutputFile:
    """An open output takes pieces in order of position, and keeps their chunks for its index."""

    def __init__(self, file: BinaryIO, path: Path, layout: Layout) -> None:
        self._file, self._path, self._size = file, path, 0
        self.compressed = is_compressed(path) or isinstance(layout, Header)
        self._tile_bits = layout.tile_bits if isinstance(layout, Columns) else TILE_BITS
        self.chunks: dict[str, list[np.ndarray]] = {}
        self.unmapped: Counter[str] = Counter()
        """This counts a BAM's unmapped reads by contig, for its index."""

    def piece_of(self, lines: Lines, deflate: Deflater = by_level) -> Piece:
        """Return lines as a piece of this file, compressed if the file is. Any thread may call this."""
        return make_piece(lines, self.compressed, self._tile_bits, deflate)

    def add(self, contig: str, piece: Piece) -> None:
        """Append a piece, and shift its chunks' virtual offsets to its place in the file."""
        if len(piece.chunks):
            chunks = piece.chunks.copy()
            chunks["first"] += self._size << bgzf.OFFSET_BITS
            chunks["last"] += self._size << bgzf.OFFSET_BITS
            self.chunks.setdefault(contig, []).append(chunks)
        with writing(self._path):
            self._file.write(piece.data.data)
            self._file.flush()
        self._size += len(piece.data)


class Outputs(contextlib.ExitStack):
    """This holds output files that stand or fall together: none takes its name until all are complete."""

    def __init__(self, longest_contig: int) -> None:
        super().__init__()
        self._csi = longest_contig > LINEAR_INDEX_LIMIT
        # Exits run in reverse: finish every file, then name the data, then name the indexes.
        self._indexes, self._names, self._writers = (self.enter_context(contextlib.ExitStack()) for _ in range(3))

    def open(self, path: Path, header: str, columns: Columns | None) -> OutputFile:
        """Start a file. Its suffix chooses plain text, bgzipped and indexed text, or indexed BCF.

        Without `columns` it has no index, and nor has a stream.
        """
        return self._start(path, header.encode(errors="replace"), columns)

    def open_bam(self, path: Path, header: Header) -> OutputFile:
        """Start a BAM, which is indexed unless it is a stream."""
        return self._start(path, header.encode(), header)

    def reserve(self, path: Path) -> Path:
        """Return the path at which other code is to write a file, which takes its name along with the other outputs."""
        return self._names.enter_context(whole_file(path))

    def _start(self, path: Path, head: bytes, layout: Layout) -> OutputFile:
        if path == STANDARD_OUTPUT:
            output = OutputFile(sys.stdout.buffer, path, layout)
        else:
            output = self._writers.enter_context(self._write(path, layout))
        output.add("", output.piece_of(Lines.unplaced(head)))
        return output

    @contextlib.contextmanager
    def _write(self, path: Path, layout: Layout) -> Iterator[OutputFile]:
        """Yield an open file. Once it has been written, end it, convert it if it is a BCF, and write its index."""
        is_bcf = path.suffix.lower() == ".bcf"
        partial = self.reserve(path)
        # Were it truncated, ext4 would write all of it to the disk on closing: half a second for a genome's BED.
        file = partial.open("ab")
        try:
            output = OutputFile(file, path, layout)
            yield output
            if not output.compressed:
                return
            file.write(bgzf.EOF_BLOCK)
        finally:
            with writing(path):  # Closing writes what is buffered, even after an earlier write has failed.
                file.close()
        if layout is None or is_stream(path):
            return
        if isinstance(layout, Header):
            usual, is_csi = "bai", max(layout.lengths) > LINEAR_INDEX_LIMIT
        else:
            usual, is_csi = "tbi", self._csi or is_bcf or layout.tile_bits != TILE_BITS
        ours, other = ("csi", usual) if is_csi else (usual, "csi")
        names = (path, target_of(path))  # A symlink's target may be opened by either name, so each gets the index.
        places = dict.fromkeys(Path(f"{name}.{ours}").resolve() for name in names)
        index, *copies = (self._indexes.enter_context(whole_file(place)) for place in places)
        chunks = {contig: np.concatenate(parts) for contig, parts in output.chunks.items()}
        with writing(Path(f"{path}.{ours}")):
            if is_bcf:
                _convert_to_bcf(partial, index)
            elif isinstance(layout, Header):
                index.write_bytes(bam_index(chunks, layout.names, output.unmapped, is_csi))
            else:
                index.write_bytes(tabix_index(chunks, layout, is_csi))
            for copy in copies:
                shutil.copyfile(index, copy)
        # An earlier run's index of the other kind would be read in place of ours.
        for earlier in (*places, *(Path(f"{name}.{other}") for name in names)):
            earlier.unlink(missing_ok=True)


def _convert_to_bcf(path: Path, index: Path) -> None:
    """Replace a bgzipped VCF by a BCF at the same path, and write its CSI index."""
    import pysam
    from pysam import bcftools

    try:
        with whole_file(path) as bcf:
            bcftools.view("--no-version", "-Ob", "-o", str(bcf.absolute()), str(path.absolute()), catch_stdout=False)
        bcftools.index("--force", "--csi", "-o", str(index.absolute()), str(path.absolute()), catch_stdout=False)
    except pysam.SamtoolsError as error:
        raise TapwoodError(
            f"{path.parent}: BCF could not be written there; free some space, or write .vcf.gz"
        ) from error
