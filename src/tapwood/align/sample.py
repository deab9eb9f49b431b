"""Turn a sample's lanes into one sorted, marked and indexed BAM."""

import dataclasses
import logging
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from tapwood import __version__
from tapwood.align.aligners import OtherAligner, prepare_other
from tapwood.align.bam_writer import prepare_part, write_bam
from tapwood.align.duplicates import Duplicates
from tapwood.align.genome import Genome, pack_genome
from tapwood.align.lanes import Intake, Library
from tapwood.align.mapper.index import SeedIndex, index_bytes
from tapwood.align.mapper.index_file import open_index
from tapwood.align.settings import OWN, AlignSettings, aligner_meant
from tapwood.align.sorting import Sorter
from tapwood.align.spill import Spill
from tapwood.align.stations import Shared, Stations
from tapwood.genome.reference import Reference
from tapwood.runtime.device import Compute
from tapwood.runtime.files import check_writable, remove_leftovers

log = logging.getLogger(__name__)


class Target(NamedTuple):
    """The reference that reads are aligned to."""

    reference: Reference
    named: Path
    """Its path as the user gave it, beside which an index or a list of ALT contigs may lie."""
    index_folder: Path
    """The folder in which an index is built and kept, if none lies beside the reference."""


def prepare_index(target: Target, aligner: str, compute: Compute) -> None:
    """Build the index for the aligner that a setting names, unless there is one."""
    if (name := aligner_meant(aligner)) != OWN:
        prepare_other(name, *target, compute.threads)
        return
    genome = pack_genome(target.reference, compute.threads)
    with _stations_for(genome, name, compute) as stations:
        open_index(stations, stations.share(genome), *target)


def align_sample(
    library: Library, target: Target, settings: AlignSettings, compute: Compute, output: Path, command: str
) -> dict[str, Any]:
    """Write a sample's BAM and its index, and return the figures that its QC has as `alignment`.

    `command` goes into the BAM's header. The device must no longer be `auto`.
    """
    name = aligner_meant(settings.aligner) if any(lane.is_fastq for lane in library.lanes) else ""
    remove_leftovers(output)
    check_writable(output)
    compute.expect(("sorting", "mapping") if name == OWN else ("sorting",))
    began = time.perf_counter()
    other = prepare_other(name, *target, compute.threads) if name not in ("", OWN) else None
    with Spill(output) as spill:
        sorter, duplicates = Sorter(spill), Duplicates(spill)
        genome = pack_genome(target.reference, compute.threads)
        with _stations_for(genome, name, compute) as stations:
            intake = Intake(library, target.reference, settings, stations, stations.share(genome), (sorter, duplicates))
            aligner = open_index(stations, intake.genome, *target) if name == OWN else other
            log.info("the reference was ready after %.1f s", time.perf_counter() - began)
            counts = Counter[str]()
            for number in range(len(library.lanes)):
                counts += _take_lane(intake, library, number, aligner, output)
            headers, fragments, is_marked = intake.headers, intake.fragments, intake.marks_duplicates
            del genome, intake, aligner  # Their memory goes to the sorting.
        log.info("the reads were aligned after %.1f s", time.perf_counter() - began)
        with Stations(
            compute if stations.is_gpu else dataclasses.replace(compute, device="cpu"), 0, stations
        ) as stations:
            bits = duplicates.find(stations, fragments)
            ranges = sorter.ranges(stations, headers.offsets, bits, prepare_part, headers.names_molecules)
            marked = write_bam(output, headers.merged(command), ranges)
        log.info("%s was written after %.1f s", output, time.perf_counter() - began)

    if headers.names_molecules:
        log.info("%s molecules were read on both strands", f"{duplicates.both_strands:,}")
    reads, kept, version = (
        counts["reads"],
        counts["reads"] - counts["too_short"],
        other.version if other else __version__,
    )
    return {
        "aligner": f"{name} {version}".strip() if name else None,
        "versions": {name: version} if name and version else {},
        "lanes": len(library.lanes),
        "reads": reads,
        **{key: counts[key] / reads if reads else None for key in ("with_adapter", "too_short")},
        "mapped": counts["mapped"] / kept if kept else None,
        "duplicates": marked / counts["mapped"] if is_marked and counts["mapped"] else None,
        "both_strands": duplicates.both_strands if headers.names_molecules else None,
    }


def _stations_for(genome: Genome, aligner: str, compute: Compute) -> Stations:
    """Return the stations for an aligner. Beside any other than our own, the GPU would have too little to do."""
    resident = genome.planes.nbytes + index_bytes(genome)
    return Stations(compute if aligner == OWN else dataclasses.replace(compute, device="cpu"), resident)


def _take_lane(
    intake: Intake, library: Library, number: int, aligner: Shared[SeedIndex] | OtherAligner | None, output: Path
) -> Counter[str]:
    lane = library.lanes[number]
    if aligner is None or not lane.is_fastq:
        counts = intake.adopt(number, output)
    else:
        counts = (
            intake.align_by(number, aligner) if isinstance(aligner, OtherAligner) else intake.align(number, aligner)
        )
    if counts["reads"] == counts["too_short"]:
        log.warning("%s: no reads to align", lane.label)
    keys = "reads", "with_adapter", "too_short", "mapped"
    log.info("%s: %s", lane.label, ", ".join(f"{counts[key]:,} {key.replace('_', ' ')}" for key in keys))
    return counts
