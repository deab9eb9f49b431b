"""The jobs that make what the user has not brought. They write nothing beside the user's files."""

import os
from pathlib import Path

import pysam

from tapwood.genome.indexing import build_indexes, check_passed_over
from tapwood.pipeline.inputs import check_names
from tapwood.reads.header import read_header
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file


def index_reads(reads: Path, threads: int, link: Path, index: Path) -> None:
    """Make a link to the user's reads, and write the index for that link."""
    _link(link, reads)
    read_header(reads)  # it names a truncated file as such
    with whole_file(index) as partial:
        try:  # CSI takes contigs of any length; a CRAM gets its CRAI whatever is asked
            pysam.index("-c", "-@", str(threads - 1), "-o", str(partial.absolute()), str(link.absolute()))
        except pysam.SamtoolsError as error:
            raise TapwoodError(
                f"{reads}: cannot be indexed; it must be a whole BAM or CRAM, sorted by position (samtools sort), and "
                f"{index.parent} must have room"
            ) from error


def index_reference(reference: Path, regions: dict[str, list[str]], contigs: dict[str, list[str]], link: Path) -> None:
    """Link to the user's FASTA and index the link. Then check the names that planning could not without an index."""
    _link(link, reference)
    build_indexes(reference, link)
    check_passed_over(reference, link)
    check_names(link, regions, contigs)


def demo(threads: int, reference: Path) -> None:
    """Write the demo's data into the folder of `reference`."""
    from tapwood.simulate.demo import write_demo

    write_demo(reference.parent, threads=threads)


def _link(link: Path, target: Path) -> None:
    """Make a symbolic link to `target`.

    A relative path stays relative, so that in a copy of the folder the link leads to the copy's own file.
    """
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(Path.cwd(), link.parent.resolve()) / target)
