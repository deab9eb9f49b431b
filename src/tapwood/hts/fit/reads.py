"""Find the index of a BAM or CRAM."""

from pathlib import Path

from tapwood.hts.fit.bins import bins_fit
from tapwood.hts.fit.crai import crai_fits
from tapwood.runtime.errors import TapwoodError

READ_INDEXES = {"bam": (".bai", ".csi"), "cram": (".crai",)}
"""The suffixes that an index may have, for each kind of file, in the order in which they are tried."""


def indexes_beside(path: Path, kind: str) -> list[Path]:
    """Return the indexes that exist beside a file, whether or not they fit it. `kind` is `bam` or `cram`."""
    names = [name for suffix in READ_INDEXES[kind] for name in (Path(f"{path}{suffix}"), path.with_suffix(suffix))]
    return [name for name in names if name.is_file()]


def find_index(path: Path, kind: str) -> Path:
    """Return the first index beside a BAM or CRAM that fits it. Raise `TapwoodError` if there is none."""
    if not (found := indexes_beside(path, kind)):
        raise TapwoodError(f"{path}: has no index; sort it by position if it is not, and run samtools index on it")
    for index in found:
        if (crai_fits if kind == "cram" else bins_fit)(path, index):
            return index
    raise TapwoodError(
        f"{found[0]}: the index is damaged, or {path.name} was changed or truncated since it was made; run samtools "
        "index on that file again"
    )
