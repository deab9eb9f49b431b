"""Join pieces into output files, which appear under their names only when they are whole and indexed."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.hts.tabix import Columns, tabix_index
from tapwood.output.pieces import Piece, make_piece
from tapwood.output.text import Lines
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import is_compressed, target_of, whole_file

STANDARD_OUTPUT = Path("-")


class OutputFile:
    """Takes pieces in order of position."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path, self._size = file, path, 0
        self.compressed = is_compressed(path)
        self.chunks: dict[str, list[np.ndarray]] = {}

    def add(self, contig: str, piece: Piece) -> None:
        if len(piece.chunks):
            chunks = piece.chunks.copy()
            chunks["first"] += self._size << bgzf.OFFSET_BITS
            chunks["last"] += self._size << bgzf.OFFSET_BITS
            self.chunks.setdefault(contig, []).append(chunks)
        try:
            self._file.write(piece.data.data)
            self._file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TapwoodError(f"{self._path}: cannot be written ({error.strerror}); free some space") from error
        self._size += len(piece.data)


class Outputs(contextlib.ExitStack):
    """Output files that stand or fall together: none takes its name until all are complete."""

    def __init__(self, longest_contig: int) -> None:
        super().__init__()
        self._csi = longest_contig > LINEAR_INDEX_LIMIT
        # Exits run in reverse: finish every file, then name the data, then name the indexes.
        self._indexes, self._names, self._writers = (self.enter_context(contextlib.ExitStack()) for _ in range(3))

    def open(self, path: Path, header: str, columns: Columns | None) -> OutputFile:
        """Start a file. Its suffix chooses plain text, bgzipped and indexed text, or indexed BCF.

        Without `columns` it has no index.
        """
        if path == STANDARD_OUTPUT:
            output = OutputFile(sys.stdout.buffer, path)
        else:
            output = self._writers.enter_context(self._write(path, columns))
        text = np.frombuffer(header.encode(errors="replace"), np.uint8)
        output.add("", make_piece(Lines(text, *np.zeros((3, 0), np.int64)), output.compressed))
        return output

    @contextlib.contextmanager
    def _write(self, path: Path, columns: Columns | None) -> Iterator[OutputFile]:
        is_bcf = path.suffix.lower() == ".bcf"
        partial = self._names.enter_context(whole_file(path))
        with partial.open("wb") as file:
            output = OutputFile(file, path)
            yield output
            if not is_compressed(path):
                return
            file.write(bgzf.EOF_BLOCK)
        if columns is None:
            return
        ours, other = ("csi", "tbi") if self._csi or is_bcf else ("tbi", "csi")
        names = (path, target_of(path))  # a link's target may be opened by either name, so each gets the index
        places = dict.fromkeys(Path(f"{name}.{ours}").resolve() for name in names)
        index, *copies = (self._indexes.enter_context(whole_file(place)) for place in places)
        if is_bcf:
            _convert_to_bcf(partial, index)
        else:
            chunks = {contig: np.concatenate(parts) for contig, parts in output.chunks.items()}
            index.write_bytes(tabix_index(chunks, columns, self._csi))
        for copy in copies:
            shutil.copyfile(index, copy)
        # An earlier run's index of the other kind would be read in place of ours.
        for earlier in (*places, *(Path(f"{name}.{other}") for name in names)):
            earlier.unlink(missing_ok=True)


def _convert_to_bcf(path: Path, index: Path) -> None:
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
