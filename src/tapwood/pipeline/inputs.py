"""What the workflow must know of the user's files to plan its jobs. Reading no more than that keeps planning quick.

Where the jobs run in conda environments, Snakemake may have none of Tapwood's dependencies beside it.
"""

import glob
import gzip
import zlib
from pathlib import Path

from tapwood.hts.fit.fai import fai_fits, read_fai
from tapwood.hts.fit.reads import find_index, indexes_beside
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.runtime.errors import TapwoodError


def format_of(reads: Path) -> str:
    """Return `cram` if the file begins as a CRAM, or else `bam`. The job that opens any other kind will say so."""
    return "cram" if _starts_with(reads, b"CRAM") else "bam"


def reads_are_indexed(reads: Path) -> bool:
    """Return whether the reads have an index that fits them. If a rule has yet to make them, any index is believed."""
    if not reads.exists():
        return bool(indexes_beside(reads, format_of(reads)))
    try:
        find_index(reads, format_of(reads))
    except TapwoodError:
        return False
    return True


def reference_is_indexed(reference: Path) -> bool:
    """Return whether the FASTA has an index that fits it. If a rule has yet to make it, any index is believed."""
    return fai_fits(reference) if reference.exists() else Path(f"{reference}.fai").exists()


def alt_files(reference: Path) -> list[Path]:
    """Return the lists of ALT contigs, such as `genome.fa.alt` or `genome.alt`, beside a FASTA or its link's target."""
    stems = {path.parent / Path(path.name.removesuffix(".gz")).stem for path in (reference, reference.resolve())}
    return [path for stem in stems for path in stem.parent.glob(f"{glob.escape(stem.name)}.*alt")]


def index_suffix(reference: Path, reads: Path | None) -> str:
    """Return the suffix of the results' indexes: `.tbi`, or `.csi` if a contig is too long for that format."""
    return ".csi" if _longest_contig(reference, reads) > LINEAR_INDEX_LIMIT else ".tbi"


def _longest_contig(reference: Path, reads: Path | None) -> int:
    """Return the length of the reference's longest contig, or 0 if it cannot be read.

    It comes from the FASTA's index, or else from the header of the reads, or else from the FASTA's text.
    """
    try:
        if reference_is_indexed(reference):
            return max(contig.length for contig in read_fai(reference))
        if reads is None:
            return _longest_in_text(reference)
        import pysam

        pysam.set_verbosity(0)
        # Given a name, pysam would load the index beside it, and a damaged one can abort the process.
        with reads.open("rb", buffering=0) as nameless, pysam.AlignmentFile(nameless) as file:
            return max(file.lengths)
    except (OSError, EOFError, zlib.error, ValueError, NotImplementedError, ModuleNotFoundError):
        return 0


def _longest_in_text(fasta: Path) -> int:
    lengths = [0]
    with gzip.open(fasta) if _starts_with(fasta, b"\x1f\x8b") else fasta.open("rb") as file:
        while text := file.read(1 << 22) + file.readline():
            first, *rest = text.split(b">")
            parts = [first, *(part.partition(b"\n")[2] for part in rest)]
            lengths[-1:] = [lengths[-1] * (not n) + len(part.translate(None, b"\r\n")) for n, part in enumerate(parts)]
    return max(lengths)


def check_names(reference: Path, regions: dict[str, list[str]], contigs: dict[str, list[str]]) -> None:
    """Refuse regions and contigs that the reference lacks. The keys say where they were named."""
    if not (regions or contigs):
        return
    try:
        from tapwood.genome.reference import Reference
        from tapwood.genome.regions import parse_regions
    except ModuleNotFoundError:  # the jobs that use the names check them too
        return

    genome = Reference(reference)
    for where, names in contigs.items():
        if unknown := [name for name in names if name not in genome.lengths]:
            raise genome.no_such_contig(where, unknown[0])
    for where, texts in regions.items():
        try:
            parse_regions(texts, genome)
        except TapwoodError as error:
            raise TapwoodError(f"{where}: {error}") from None


def check_same_build(reference: Path, other: Path) -> None:
    """Refuse a FASTA of another build than the reference's. Where planning cannot tell cheaply, the jobs do."""
    if not reference_is_indexed(other):
        return
    try:
        from tapwood.genome.reference import Reference
        from tapwood.genome.same_build import pair_contigs
    except ModuleNotFoundError:
        return
    pair_contigs(Reference(reference), Reference(other))


def _starts_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(magic)) == magic
    except OSError:
        return False
