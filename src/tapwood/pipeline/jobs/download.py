"""The job that fetches a truth set."""

import gzip
import logging
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from pathlib import Path

import pysam
import requests
import tenacity

from tapwood.genome.reference import Reference, bare_name
from tapwood.hts import bgzf
from tapwood.pipeline import giab
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file

log = logging.getLogger(__name__)

_TRIES = 5
"""The most attempts to fetch one file."""
_TIMEOUT = 60
"""The seconds to wait for a connection, or for more bytes."""
_PASSING_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
"""The HTTP client errors that may pass, and so are worth another attempt."""
_CONTIG_LINE = re.compile(rb"(##contig=<ID=)?([^#\t,>]+)")
"""Matches the contig's name, as group 2, in a record or in a VCF's `##contig` line."""
_WHOLE_BED = re.compile(rb"(?:#.*\n|\S+\t\d+\t\d+.*\n)++")
"""Matches a BED whose lines are all whole."""
_CHUNK = 1 << 22
"""The number of bytes that are read at a time."""


def download_truth(genome: str, url: str, build: str, reference: Path, truth: Path, confident: Path) -> None:
    """Fetch a Genome in a Bottle truth set, with its contigs named as the reference names them.

    If `build` is empty, it is told from the lengths of the reference's contigs.
    """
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
        _download(bed_url, fetched, lambda path: bool(_WHOLE_BED.fullmatch(path.read_bytes())))
        bed.write_bytes(b"".join(_renamed(fetched.read_bytes().splitlines(keepends=True), names)))
        _download(vcf_url, fetched, _is_whole_bgzf)
        with gzip.open(fetched) as source, pysam.BGZFile(str(vcf), "wb", None) as target:
            while lines := source.readlines(_CHUNK):
                target.write(b"".join(_renamed(lines, names)))
        pysam.tabix_index(str(vcf), preset="vcf", index=str(index), force=True)
    log.info("fetched %s and %s", vcf_url, bed_url)


def _download(url: str, path: Path, is_whole: Callable[[Path], bool]) -> None:
    try:
        _fetch(url, path, is_whole)
    except requests.RequestException as error:
        raise TapwoodError(
            f"{url}: {error}, in each of {_TRIES} tries; set giab_url to a mirror, or give truth and confident files "
            "in the sample sheet"
        ) from error


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(requests.RequestException),
    stop=tenacity.stop_after_attempt(_TRIES),
    wait=tenacity.wait_exponential(exp_base=4),
    before_sleep=lambda state: log.warning("%s: failed; trying again in %d s", state.args[0], state.upcoming_sleep),
    reraise=True,
)
def _fetch(url: str, path: Path, is_whole: Callable[[Path], bool]) -> None:
    with requests.get(url, stream=True, timeout=_TIMEOUT) as response, path.open("wb") as file:
        if response.status_code // 100 == 4 and response.status_code not in _PASSING_REFUSALS:
            refusal = f"{response.status_code} {response.reason}"
            raise TapwoodError(f"{url}: {refusal}; check giab_url, or give truth and confident files")
        response.raise_for_status()
        file.writelines(response.iter_content(_CHUNK))
    if not is_whole(path):
        raise requests.RequestException("the file is cut short or damaged")


def _is_whole_bgzf(path: Path) -> bool:
    """Return whether every block of a file passes its checksum, and the last is BGZF's end-of-file marker."""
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
    """Yield the lines of a VCF or a BED, with each contig under the name that `names` has for its bare name."""
    for line in lines:
        if match := _CONTIG_LINE.match(line):
            name = match[2].decode()
            yield line[: match.start(2)] + names.get(bare_name(name), name).encode() + line[match.end(2) :]
        else:
            yield line
