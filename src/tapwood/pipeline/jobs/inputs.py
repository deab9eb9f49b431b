"""The jobs that make what the user has not brought. They write nothing beside the user's files."""

from pathlib import Path

import pysam

from tapwood.pipeline.inputs import check_names
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file


def index_reads(reads: Path, threads: int, link: Path, index: Path) -> None:
    _link(link, reads)
    with whole_file(index) as partial:
        try:  # CSI takes contigs of any length; a CRAM gets its CRAI whatever is asked
            pysam.index("-c", "-@", str(threads - 1), "-o", str(partial.absolute()), str(link.absolute()))
        except pysam.SamtoolsError as error:
            raise TapwoodError(
                f"{reads}: cannot be indexed; it must be a whole BAM or CRAM, sorted by position (samtools sort), and "
                f"{index.parent} must have room"
            ) from error


def index_reference(reference: Path, regions: dict[str, list[str]], contigs: dict[str, list[str]], link: Path) -> None:
    """Also check the names that could not be checked without an index."""
    _link(link, reference)
    with whole_file(Path(f"{link}.fai")) as fai, whole_file(Path(f"{link}.gzi")) as gzi:
        try:
            pysam.faidx(str(link.absolute()), "--fai-idx", str(fai.absolute()), "--gzi-idx", str(gzi.absolute()))
        except pysam.SamtoolsError as error:
            raise TapwoodError(
                f"{reference}: cannot be indexed; it must be a FASTA with lines of even length, plain or compressed "
                f"with bgzip (not gzip), and {link.parent} must have room"
            ) from error
    check_names(link, regions, contigs)


def demo(threads: int, reference: Path) -> None:
    from tapwood.simulate.demo import write_demo

    write_demo(reference.parent, threads=threads)


def _link(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(target.resolve())
