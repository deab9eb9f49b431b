"""What the workflow must know of the user's files to plan its jobs. Reading no more than that keeps planning quick.

Where the jobs run in conda environments, Snakemake may have none of Tapwood's dependencies beside it.
"""

from pathlib import Path

from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import is_stale

READ_INDEXES = {"bam": (".bai", ".csi"), "cram": (".crai",)}


def format_of(reads: Path) -> str:
    """`bam` or `cram`. The job that opens a file of neither kind will say so."""
    return "cram" if _starts_with(reads, b"CRAM") else "bam"


def reads_are_indexed(reads: Path) -> bool:
    """With an index that is not older than they are."""
    names = [name for end in READ_INDEXES[format_of(reads)] for name in (Path(f"{reads}{end}"), reads.with_suffix(end))]
    return any(index.exists() and not (reads.exists() and is_stale(index, reads)) for index in names)


def reference_indexes(reference: Path) -> list[str]:
    """The suffixes of the indexes that a FASTA needs."""
    return [".fai", ".gzi"] if _starts_with(reference, b"\x1f\x8b") else [".fai"]


def reference_is_indexed(reference: Path) -> bool:
    return all(Path(f"{reference}{suffix}").exists() for suffix in reference_indexes(reference))


def index_suffix(reference: Path, reads: Path) -> str:
    """Of the results' indexes."""
    return ".csi" if _longest_contig(reference, reads) > LINEAR_INDEX_LIMIT else ".tbi"


def _longest_contig(reference: Path, reads: Path) -> int:
    """From the FASTA's index, or else from the header of reads aligned to it. It is 0 if neither can be read."""
    try:
        if (index := Path(f"{reference}.fai")).exists():
            return max(int(line.split(b"\t")[1]) for line in index.read_bytes().splitlines())
        import pysam

        pysam.set_verbosity(0)
        with pysam.AlignmentFile(str(reads.absolute())) as file:
            return max(file.lengths)
    except (OSError, ValueError, IndexError, NotImplementedError, ModuleNotFoundError):
        return 0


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


def _starts_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(magic)) == magic
    except OSError:
        return False
