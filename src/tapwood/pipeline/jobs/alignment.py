"""The jobs from a sample's FASTQ files to its BAM."""

import json
import logging
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from tapwood.align.aligners import Aligner, prepare_aligner
from tapwood.align.duplicates import join_lanes
from tapwood.align.lanes import Lane, align_lane, rekey_lane
from tapwood.align.settings import MINIBWA, AlignSettings, read_umi
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import write_text

log = logging.getLogger(__name__)

_CHOICE = "aligner.json"
"""The file in an index's folder that records which aligner was chosen."""


def aligner_index(aligner: str, reference: Path, named: Path, threads: int, folder: Path) -> None:
    """Find or build the aligner's index, once for all of a run's lanes, and record the choice in `folder`."""
    chosen = prepare_aligner(json.loads(aligner), Reference(reference), named, folder, threads)
    write_text(folder / _CHOICE, json.dumps(chosen._asdict()))


def align(
    sample: str,
    number: int,
    reads: list[Path],
    umi: str,
    reference: Path,
    index: Path | None,
    settings: AlignSettings,
    threads: int,
    output: Path,
    counts: Path,
) -> None:
    """Align one lane of a sample into `output`, and write its counts of reads to `counts` as JSON.

    If `index` is None, the reads came aligned, and only get the key by which their duplicates are found.
    """
    lane, genome = Lane(sample, number, reads, read_umi(umi)), Reference(reference)
    aligner = index and Aligner(**json.loads((index / _CHOICE).read_text()))
    if aligner and aligner.version and aligner.name != MINIBWA:
        raise TapwoodError(f"{index}: was made for {aligner.name}, which Tapwood does not run; remove this folder")
    if aligner:
        found = align_lane(lane, genome, aligner, settings, threads, output)
    else:
        found = rekey_lane(lane, genome, threads, output)
    log.info("%s: %s", lane.label, ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in found.items()))
    versions = {"cutadapt": version("cutadapt"), aligner.name: aligner.version} if aligner else {}
    write_text(counts, json.dumps({"aligner": aligner and aligner.title, "versions": versions, "counts": found}))


def mark_duplicates(
    lanes: list[Path], counts: list[Path], mark: bool, threads: int, bam: Path, index: Path, figures: Path
) -> None:
    """Join a sample's lanes into one indexed BAM, and mark its duplicates if `mark` is set.

    The lanes' `counts` are summed into the file `figures`, which becomes the QC JSON's `alignment`.
    """
    each = [json.loads(path.read_text()) for path in counts]
    total = sum((Counter(lane["counts"]) for lane in each), Counter[str]())
    reads, kept = total["reads"], total["reads"] - total["too_short"]
    found = {
        "aligner": next((lane["aligner"] for lane in each if lane["aligner"]), None),
        "versions": {name: number for lane in each for name, number in lane["versions"].items() if number},
        "lanes": len(lanes),
        "reads": reads,
        **{name: total[name] / reads if reads else None for name in ("with_adapter", "too_short")},
        "mapped": total["mapped"] / kept if kept else None,
        "duplicates": join_lanes(lanes, mark, threads, bam, index),
    }
    write_text(figures, json.dumps(found))
