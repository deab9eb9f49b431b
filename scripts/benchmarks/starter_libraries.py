"""The libraries that the starter model learns from. docs/development.md says why each is there."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import diverged_variants as diverged
import pysam
from planted_variants import RARE
from read_sets import BWA, SIMULATED, TRAINING_END, Datasets, pipe, set_of
from three_letters import BISMARK, BWA_METH
from whole_sequence import MHC_ORIGIN, MHC_TRAINING_END, WHOLE, on_mhc

from tapwood.align.settings import AUTO
from tapwood.chemistry.rates import TAPS
from tapwood.genome.regions import Regions, read_bed
from tapwood.simulate.settings import METHYLOMES, SimulatedChemistry, SimulationSettings

AMPLIFIED, AMPLIFIED_TRAINING = "hg002-pcr-65x", "20:36000001-45000000"
"""The amplified set's three windows that are trained on. The benchmark uses the other three."""


class Library(NamedTuple):
    """Reads, and the truth by which their candidates are labelled."""

    name: str
    source: str
    """The set whose reference they are aligned to."""
    bam: Path
    region: str
    truth: Path | None = None
    """With None, the truth is the set's own. So are the confident regions."""
    confident: Path | None = None
    share: float = 1
    """The share of its rows that is kept."""


_PLAIN = SimulationSettings(depth=36, slippage="pcr-free")
_SHORT = replace(_PLAIN, read_length=100, insert_size=320, insert_sd=70)
_BINNED = replace(_PLAIN, binned_qualities=True)
_NEURON, _PLANT = METHYLOMES["neuron"], METHYLOMES["plant"]


def _with(settings: SimulationSettings, *rates: float, **chemistry: object) -> SimulationSettings:
    return replace(settings, chemistry=SimulatedChemistry(*rates, **chemistry))  # type: ignore[arg-type]


def _with_paralogs(settings: SimulationSettings) -> SimulationSettings:
    return replace(settings, paralogs="hard", paralog_share=0.06)


_PEOPLE = {
    "2x150": (f"chr20:1-{TRAINING_END}", SimulationSettings(depth=36), BWA),
    "2x100": ("20:11000001-15000000", _with(replace(_SHORT, depth=24, slippage="heavy"), 0.95, 0.006, 0.6), BWA),
    "binned": ("20:15000001-17000000", _with(replace(_BINNED, depth=62), 0.99, 0.002, 0.95), AUTO),
    "cfdna": ("chr20:1-2500000", SimulationSettings(depth=40, binned_qualities=True).as_cfdna(), BWA),
    "unmethylated": ("20:17000001-18500000", _with(replace(_PLAIN, depth=30), methylation=0.1), BWA),
    "deep": ("chr20:2000001-2300000", SimulationSettings(depth=400, insert_size=250, insert_sd=60), BWA),
    "neuron": ("20:21000001-22000000", _with(_PLAIN, outside_cpgs=_NEURON), AUTO),
    "neuron-spread": ("chr20:1000001-2000000", _with(_BINNED, outside_cpgs=_NEURON, site_spread=0.8), BWA),
    "plant": ("chr20:2000001-2700000", _with(_PLAIN, outside_cpgs=_PLANT, site_spread=0.8), BWA),
    "plant-even": ("20:22000001-22700000", _with(_BINNED, outside_cpgs=_PLANT), AUTO),
    "high-sites": ("chr20:3400001-4000000", _with(_PLAIN, site_spread=1), BWA),
    "wrong-strand-4": ("chr20:4000001-5500000", _with(_BINNED, wrong_strand=0.04), BWA),
    "wrong-strand-10": ("chr20:5500001-7000000", _with(_PLAIN, wrong_strand=0.1), BWA),
    "pcr-free": ("20:31000001-35000000", _PLAIN, AUTO),
    "pcr-free-2x100": ("chr20:1-3000000", replace(_SHORT, depth=42), BWA),
    "pcr": ("chr20:3000001-7000000", replace(_BINNED, slippage="pcr"), BWA),
    "paralogs": ("20:46000001-49000000", _with_paralogs(_BINNED), BWA),
    "paralogs-pcr": ("20:49000001-51000000", _with_paralogs(replace(_PLAIN, slippage="pcr")), AUTO),
    "paralogs-2x100": (f"chr20:6000001-{TRAINING_END}", _with_paralogs(replace(_SHORT, depth=50)), BWA),
}
_IN_BISULFITE = {
    **{name: (*_PEOPLE[name][:2], AUTO) for name in ("2x150", "2x100", "cfdna", "deep", "pcr", "pcr-free-2x100")},
    "neuron-spread": (*_PEOPLE["neuron-spread"][:2], BISMARK),
    "high-sites": (*_PEOPLE["high-sites"][:2], BWA_METH),
    "paralogs-2x100": (*_PEOPLE["paralogs-2x100"][:2], BWA_METH),
    "wrong-strand-4": ("chr20:4000001-5500000", _with(replace(_SHORT, depth=30), escaped=0.04), BISMARK),
    "wrong-strand-10": ("chr20:5500001-7000000", _with(_PLAIN, escaped=0.01), AUTO),
    "rrbs": ("20:23000001-26000000", replace(_SHORT, protocol="rrbs", depth=30, slippage="pcr"), AUTO),
}
"""The libraries that differ for bisulfite. There, escaped molecules take the place of those on the wrong strand."""
_DIVERGED = {
    "hybrid-1": ("20:51000001-51200000", _PLAIN, BWA, diverged.hybrid(0.01)),
    "hybrid-2": ("20:51200001-51300000", _with(_SHORT, outside_cpgs=_PLANT), AUTO, diverged.hybrid(0.02)),
    "hybrid-3": ("20:51300001-51400000", _with(_BINNED, outside_cpgs=_PLANT), BWA, diverged.hybrid(0.03)),
    "mosaic": ("20:51400001-51900000", _PLAIN, BWA, diverged.mosaic),
    "mosaic-2x100": ("20:51900001-52100000", replace(_SHORT, depth=50, slippage="pcr"), BWA, diverged.mosaic),
    "mosaic-binned": ("20:52100001-52400000", _BINNED, AUTO, diverged.mosaic),
    "replacements": ("20:52400001-52900000", _PLAIN, BWA, diverged.replacements),
    "long-indels": ("20:53000001-53800000", _BINNED, BWA, diverged.long_indels(10, 180, may_copy=True)),
    "long-indels-2x100": ("20:53800001-54200000", _SHORT, AUTO, diverged.long_indels(10, 120, may_copy=True)),
}
_FROM_MHC = {"mhc": (_PLAIN, BWA), "mhc-2x100": (replace(_SHORT, binned_qualities=True), AUTO)}
# Instruments and recalibration disagree on qualities. Without these, the forests take a low scale for poor reads.
_RESCALED = {
    "qualities-flat-20": ("2x150", "chr20:1-1500000", [20] * 94),
    "qualities-at-most-20": ("binned", "20:15000001-16500000", [min(quality, 20) for quality in range(94)]),
    "qualities-two-thirds": ("2x150", "chr20:5000001-6500000", [quality * 2 // 3 for quality in range(94)]),
}
_PARALOG_ROWS = 0.3
"""The share of the rows of the libraries with paralogs that is kept."""


def libraries(sets: Datasets) -> Iterator[Library]:
    """Yield every library, each once its reads are made."""
    for seed, (name, (settings, aligner)) in enumerate(_FROM_MHC.items(), 161):
        end = MHC_TRAINING_END - MHC_ORIGIN + 100_000  # The haplotypes' positions drift from the reference's.
        bam = sets.drawn_from_mhc(f"starter-{name}", 0, end, replace(settings, seed=seed), aligner)
        yield Library(f"HG002's assembled haplotypes, {name}", WHOLE, bam, on_mhc(MHC_ORIGIN, MHC_TRAINING_END))
    for seed, (name, (region, settings, aligner, divergence)) in enumerate(_DIVERGED.items(), 141):
        truth = sets.diverged(region, divergence, seed)
        bam = sets.aligned(f"starter-{name}", region, replace(settings, seed=seed), truth, aligner)
        yield Library(f"simulated, {name}", WHOLE, bam, region, truth)
    yield from _real(sets)
    people = _PEOPLE if sets.chemistry == TAPS else _PEOPLE | _IN_BISULFITE
    for seed, (name, (region, settings, aligner)) in enumerate(people.items(), 101):
        bam = sets.aligned(f"starter-{name}", region, replace(settings, seed=seed), aligner=aligner)
        share = _PARALOG_ROWS if settings.paralogs == "hard" else 1
        yield Library(f"simulated, {name}", set_of(region), bam, region, share=share)
    for name, (source, region, qualities) in _RESCALED.items():
        bam = sets.requalified(sets.work / f"starter-{source}.bam", f"starter-{name}", region, qualities)
        yield Library(f"simulated, {name}", set_of(region), bam, region)
    region, settings = "chr20:2000001-4500000", replace(_PLAIN, seed=124)
    truth = sets.planted(region, RARE, settings.seed)
    bam = sets.aligned("starter-planted", region, settings, truth)
    yield Library("simulated, planted", SIMULATED, bam, region, truth)


def real_training_sets(sets: Datasets) -> list[tuple[str, str, Path | None]]:
    """The real sets that are trained on, each with its region and any confident regions in place of its own."""
    return [
        ("hg001-7x", "20:10100001-10270000", None),
        (AMPLIFIED, AMPLIFIED_TRAINING, None),
        ("hg001-exome", "chr20:1000001-2000000", _exome_regions(sets)),
    ]


def _real(sets: Datasets) -> Iterator[Library]:
    for name, region, confident in real_training_sets(sets):
        for bam in sets.converted(name, 101), sets.realigned(name, 102), sets.realigned(name, 103):
            yield Library(f"{name}, real reads converted in silico", name, bam, region, confident=confident)


def _exome_regions(sets: Datasets) -> Path:
    """The exome's truth has no confident regions, so take what it covers, less where bcftools calls what it lacks."""
    name, path, vcf = "hg001-exome", sets.work / "exome.bed", sets.work / "exome.vcf"
    reference = sets.reference(name)
    reads = ["bcftools", "mpileup", "-Ou", "-f", reference.path, sets.data / name / "reads.bam"]
    pipe(reads, ["bcftools", "call", "-mv", "-o", vcf])  # type: ignore[arg-type]
    with pysam.VariantFile(str(sets.truth(name)[0])) as truth, pysam.VariantFile(str(vcf)) as calls:
        known = {record.start for record in truth}
        doubts = [(record.start - 10, record.stop + 10) for record in calls if record.start not in known]
    sure = read_bed(sets.data / name / "covered.bed", reference) - Regions({"chr20": doubts})
    path.write_text("".join(f"chr20\t{start}\t{end}\n" for start, end in sure["chr20"].tolist()))
    return path
