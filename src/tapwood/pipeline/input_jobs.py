"""The workflow's jobs that make or fetch what the user has not brought. They write nothing beside the user's files."""

import gzip
import logging
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import pysam

from tapwood.genome.reference import Reference, bare_name
from tapwood.hts import bgzf
from tapwood.pipeline import giab
from tapwood.pipeline.download import download
from tapwood.pipeline.inputs import check_names
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file

log = logging.getLogger(__name__)

_CONTIG_LINE = re.compile(rb"(##contig=<ID=)?([^#\t,>]+)")
_WHOLE_BED = re.compile(rb"(?:#.*\n|\S+\t\d+\t\d+.*\n)++")
_CHUNK = 1 << 22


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


def download_truth(genome: str, url: str, build: str, reference: Path, truth: Path, confident: Path) -> None:
    """Fetch a GIAB truth set, with its contigs named as the reference names them. An empty `build` is found out."""
    lengths = Reference(reference).lengths
    found = build or giab.build_of({bare_name(name): length for name, length in lengths.items()})
    if not found:
        raise TapwoodError(f"{reference}: not seen to be GRCh37 or GRCh38; if it is, say which in the config key build")
    names = {bare_name(name): name for name in lengths}
    vcf_url, bed_url = giab.addresses(url, genome, found)
    with (
        whole_file(Path(f"{truth}.tbi")) as index,
        whole_file(truth) as vcf,
        whole_file(confident) as bed,
        tempfile.NamedTemporaryFile(dir=truth.parent, prefix=".", suffix=".partial") as scratch,
    ):
        fetched = Path(scratch.name)
        download(bed_url, fetched, lambda path: bool(_WHOLE_BED.fullmatch(path.read_bytes())))
        bed.write_bytes(b"".join(_renamed(fetched.read_bytes().splitlines(keepends=True), names)))
        download(vcf_url, fetched, _is_whole_bgzf)
        with gzip.open(fetched) as source, pysam.BGZFile(str(vcf), "wb", None) as target:
            while lines := source.readlines(_CHUNK):
                target.write(b"".join(_renamed(lines, names)))
        pysam.tabix_index(str(vcf), preset="vcf", index=str(index), force=True)
    log.info("fetched %s and %s", vcf_url, bed_url)


def demo(threads: int, reference: Path) -> None:
    from tapwood.simulate.demo import write_demo

    write_demo(reference.parent, threads=threads)


def _link(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(target.resolve())


def _is_whole_bgzf(path: Path) -> bool:
    """Whether every block has its checksum, and the last is the one that marks the end."""
    try:
        with gzip.open(path) as file:
            while file.read(_CHUNK):
                pass
        with path.open("rb") as raw:
            raw.seek(-len(bgzf.EOF_BLOCK), 2)
            return raw.read() == bgzf.EOF_BLOCK
    except (OSError, EOFError, zlib.error):
        return False


def _renamed(lines: Iterable[bytes], names: dict[str, str]) -> Iterator[bytes]:
    """Lines of a VCF or a BED, with each contig under the name that `names` has for its bare name."""
    for line in lines:
        if match := _CONTIG_LINE.match(line):
            name = match[2].decode()
            yield line[: match.start(2)] + names.get(bare_name(name), name).encode() + line[match.end(2) :]
        else:
            yield line
