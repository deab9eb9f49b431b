"""The command `tapwood align`, which turns FASTQ files into a sorted, marked and indexed BAM."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from tapwood.align.settings import MINIBWA, AlignSettings, aligner_meant, read_adapters, read_umi
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.runtime.device import Compute, announce_device
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import cache_root, remove_leftovers, require_file, whole_file
from tapwood.runtime.process import start_up

Value = TypeVar("Value")

_AFTER_SAMPLE = re.compile(r"(_S\d+)?(_L\d{3})?([._-](R|read)?[12])?(_\d{3})?\.f(ast)?q(\.\w+)?$", re.IGNORECASE)
"""Matches what follows the sample's name in that of a FASTQ file, as in `blood_S1_L001_R1_001.fastq.gz`."""


@click.command(context_settings={"show_default": True})
@click.argument("fastq", type=options.PATH, nargs=-1, required=True)
@options.reference_option
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="BAM", help="The BAM to write, with its index."
)
@click.option(
    "--lane",
    "more_lanes",
    multiple=True,
    metavar="R1[,R2]",
    help="A further lane of the same library, which becomes a read group of its own. Repeatable.",
)
@click.option("--sample", metavar="NAME", show_default="from the first file's name", help="The sample's name.")
@click.option("--umi", default="", metavar="PLACE", help="name, RX, or read structures such as '3M2S+T 3M2S+T'.")
@options.settings("settings", AlignSettings, "aligner", "min_length", "gpu_memory")
@click.option(
    "--adapters",
    metavar="BASES",
    show_default="TruSeq's and Nextera's",
    help="The adapters to trim, with commas between them. '' trims none.",
)
@click.option("--keep-duplicates", is_flag=True, help="Mark no duplicates, as for amplicons without UMIs.")
@click.option(
    "--index",
    "index_folder",
    type=options.PATH,
    metavar="FOLDER",
    show_default="in the cache folder",
    help="Where the index is built and kept, if none lies beside the reference.",
)
@click.option("--json", "json_path", type=options.PATH, metavar="FILE", help="Write the figures for QC to this file.")
@options.settings("compute", Compute, "device", "threads")
def align(
    fastq: tuple[Path, ...],
    fasta_file: Path,
    output: Path,
    more_lanes: tuple[str, ...],
    sample: str | None,
    umi: str,
    settings: AlignSettings,
    adapters: str | None,
    keep_duplicates: bool,
    index_folder: Path | None,
    json_path: Path | None,
    compute: Compute,
) -> None:
    """Trim, align, mark duplicates and sort, whatever the reads' methylation.

    FASTQ is a lane's file of read 1 and its file of read 2, or one file of single reads or of interleaved mates.
    """
    start_up(compute.device)
    from tapwood.align.heads import check_fastqs, refuse_repeats
    from tapwood.align.lanes import Lane, Library
    from tapwood.align.sample import Target, align_sample
    from tapwood.genome.reference import Reference
    from tapwood.output.files import writing

    lanes = [Lane(fastq), *(Lane([Path(name).expanduser() for name in text.split(",")]) for text in more_lanes)]
    for lane in lanes:
        if len(lane.files) > 2:
            raise TapwoodError(f"{len(lane.files)} files are given as one lane; give each further one as --lane R1,R2")
        check_fastqs(list(map(require_file, lane.files)), in_sheet=False)
    files = [path for lane in lanes for path in lane.files]
    refuse_repeats(files)
    if output.suffix.lower() in (".sam", ".cram"):
        raise TapwoodError(f"{output}: only BAM is written; end the name in .bam, and convert it with samtools view")
    refuse_overwriting([*files, fasta_file], [(output, Kind.BAM), (json_path, Kind.JSON)])
    library = Library(
        sample or _AFTER_SAMPLE.sub("", fastq[0].name) or output.stem, lanes, _read("--umi", read_umi, umi)
    )
    trimmed = settings.adapters if adapters is None else tuple(_read("--adapters", read_adapters, adapters))
    index_folder = index_folder or _cached_indexes(fasta_file, settings.aligner)

    compute = dataclasses.replace(compute, device=announce_device(compute.device), gpu_memory=settings.gpu_memory)
    settings = dataclasses.replace(settings, adapters=trimmed, mark_duplicates=not keep_duplicates)
    target = Target(Reference(fasta_file, to_align=fasta_file), fasta_file, index_folder)
    if json_path:
        remove_leftovers(json_path)
    with whole_file(json_path) if json_path else contextlib.nullcontext() as partial:
        figures = align_sample(library, target, settings, compute, output, shlex.join(["tapwood", *sys.argv[1:]]))
        if json_path and partial:
            with writing(json_path):
                partial.write_text(json.dumps(figures, indent=1) + "\n")


def _cached_indexes(fasta: Path, aligner: str) -> Path:
    """Return the cache's folder for an index. minibwa's always has the same name, so each reference gets a folder."""
    if not (root := cache_root()):
        raise TapwoodError("there is no cache folder for the aligner's index; name a folder with --index")
    if aligner_meant(aligner) != MINIBWA:
        return root / "indexes"
    return root / "indexes" / f"{MINIBWA}-{hashlib.sha256(os.fsencode(fasta.resolve())).hexdigest()[:16]}"


def _read(option: str, read: Callable[[str], Value], text: str) -> Value:
    try:
        return read(text)
    except ValueError as error:
        raise TapwoodError(f"{option}: {error}") from None
