"""Locate Genome in a Bottle's v4.2.1 truth sets, and tell which build a reference is."""

from collections.abc import Mapping

from tapwood.runtime.errors import TapwoodError

RELEASES = "https://ftp-trace.ncbi.nlm.nih.gov/ReferenceSamples/giab/release"

# Each genome has a folder, and an ending to the name of its BED.
_GENOMES = {
    "HG001": ("NA12878_HG001", ".bed"),
    "HG002": ("AshkenazimTrio/HG002_NA24385_son", "_noinconsistent.bed"),
}
_OTHER_NAMES = {"NA12878": "HG001", "NA24385": "HG002"}
# A build is told by the length in bases of chromosome 1, or of the small ones that trial references hold.
_LENGTHS = {
    "GRCh37": {"1": 249_250_621, "20": 63_025_520, "21": 48_129_895, "22": 51_304_566},
    "GRCh38": {"1": 248_956_422, "20": 64_444_167, "21": 46_709_983, "22": 50_818_468},
}


def genome_named(text: str) -> str:
    """Return the HG number of a genome that is named by that or by its Coriell id, such as NA12878."""
    name = _OTHER_NAMES.get(text.upper(), text.upper())
    if name not in _GENOMES:
        raise TapwoodError(f"giab {text!r}: write {' or '.join(_GENOMES)}; for another, give truth and confident files")
    return name


def build_of(lengths: Mapping[str, int]) -> str | None:
    """Return the build that has one of these contig lengths, or None. The contigs are named without `chr`."""
    return next((build for build, known in _LENGTHS.items() if known.items() & lengths.items()), None)


def addresses(releases: str, genome: str, build: str) -> tuple[str, str]:
    """Return the URLs of a genome's truth VCF and of its confident regions."""
    folder, bed_ending = _GENOMES[genome]
    stem = f"{releases.rstrip('/')}/{folder}/NISTv4.2.1/{build}/{genome}_{build}_1_22_v4.2.1_benchmark"
    return f"{stem}.vcf.gz", f"{stem}{bed_ending}"
