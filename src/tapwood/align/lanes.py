"""Stream a lane's reads through trimming, the aligner and samtools into a sorted BAM."""

import contextlib
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dnaio
import numpy as np
from xopen import xopen

from tapwood import __version__
from tapwood.align.aligners import Aligner
from tapwood.align.fastq_text import rename_reads
from tapwood.align.programs import PIPE, ProgramError, Programs, Subprocess
from tapwood.align.sam_text import MAPPED, PAIRED_READS, READS, Tagger
from tapwood.align.settings import APPENDED, IN_NAME, MINIBWA, AlignSettings, Umi
from tapwood.align.trimming import CUTADAPT, name_the_fault, trim_command, trimming_counts
from tapwood.genome.reference import Reference
from tapwood.reads.header import PREPARED
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import work_folder

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
"""Roughly the bytes of FASTQ or SAM that are passed from one program to the next at a time."""
_WATCH_SECONDS = 0.5
"""The time between checks for a program that has failed."""
_SORT_MB = 512
"""The memory for each thread of samtools sort, in MiB."""
_MOST_SORT_THREADS = 4
"""The most threads that samtools sort and samtools calmd are each given."""


class Lane(NamedTuple):
    """The reads of one row of the sample sheet. `number` counts a sample's lanes from 0."""

    sample: str
    number: int
    files: Sequence[Path]
    """The lane's one or two FASTQ files, or its BAM or CRAM."""
    umi: Umi

    @property
    def label(self) -> str:
        return " and ".join(map(str, self.files))


def align_lane(
    lane: Lane, reference: Reference, aligner: Aligner, settings: AlignSettings, threads: int, output: Path
) -> dict[str, int]:
    """Trim and align a lane's FASTQ files into the sorted BAM `output`, as one read group.

    Return counts of reads, under the keys `reads`, `with_adapter`, `too_short` and `mapped`.
    """
    mates, group = (
        2 if len(lane.files) == 2 or _is_interleaved(lane.files[0]) else 1,
        f"{lane.sample}.{lane.number + 1}",
    )
    if mates == 1 and lane.umi.prefixes[1]:
        raise TapwoodError(f"{lane.label}: single reads, but the sheet's umi has two read structures; give one")
    log.info("%s: aligning %s with %s", lane.label, ("single reads", "pairs")[mates - 1], aligner.title)
    tagger = Tagger(lane.label, group, Umi(APPENDED) if lane.umi.is_given and lane.umi.place != IN_NAME else lane.umi)
    header = [f"@RG\tID:{group}\tSM:{lane.sample}\tLB:{lane.sample}\tPL:ILLUMINA\n"]
    if aligner.name == MINIBWA:
        header[:0] = (f"@SQ\tSN:{name}\tLN:{length}\n" for name, length in reference.lengths.items())
        header += [f"@PG\tID:{MINIBWA}\tPN:{MINIBWA}\tVN:{aligner.version}\n"]
    with work_folder(output) as folder, Programs(lane.label) as programs:
        report, sorted_bam = Path(folder, "trimming.json"), Path(folder, "sorted.bam")
        command = trim_command(lane.files, mates, lane.umi, settings, threads)
        trimming = programs.start(CUTADAPT, [*command, f"--json={report}"])
        name = aligner.name if aligner.name == MINIBWA else "the aligner's command"
        aligning = programs.start(name, aligner.command(threads, mates), PIPE)
        feed = partial(_feed, trimming, aligning, partial(rename_reads, mates=mates, umi=lane.umi, label=lane.label))
        sorting = _sorting(programs, threads, sorted_bam, reference if aligner.name == MINIBWA else None)
        drain = partial(_drain, aligning, sorting, tagger, header)
        try:
            _pump(programs, feed, drain)
        except ProgramError as error:
            if error.program == CUTADAPT:
                name_the_fault(lane.files, mates)
            raise
        counts = trimming_counts(report, mates)
        _check_aligned(lane, counts["reads"] - counts["too_short"], mates, tagger)
        sorted_bam.replace(output)
    return counts | {"mapped": int(tagger.counts[MAPPED])}


def rekey_lane(lane: Lane, reference: Reference, threads: int, output: Path) -> dict[str, int]:
    """Give reads that came aligned, with UMIs, the key by which duplicates are found, and sort them into `output`.

    Return the same counts as `align_lane`.
    """
    tagger, source = Tagger(lane.label, "", lane.umi), lane.files[0].absolute()
    with work_folder(output) as folder, Programs(lane.label) as programs:
        options = [f"-@{threads - 1}", "--output-fmt=SAM", f"--reference={reference.indexed_path.absolute()}"]
        pairing = programs.samtools(["collate", *options, "-T", Path(folder, "pairs"), "-o", ..., source])
        sorted_bam = Path(folder, "sorted.bam")
        _pump(programs, partial(_drain, pairing, _sorting(programs, threads, sorted_bam), tagger, []))
        sorted_bam.replace(output)
    return {"reads": int(tagger.counts[READS]), "with_adapter": 0, "too_short": 0, "mapped": int(tagger.counts[MAPPED])}


def _sorting(programs: Programs, threads: int, output: Path, reference: Reference | None = None) -> Subprocess:
    """Start samtools fixmate and sort, which write `output`. Return the first, whose input takes the SAM.

    With a `reference`, samtools calmd also gives the records NM and MD tags.
    """
    fixing = programs.samtools(["fixmate", "-m", "-O", "bam,level=0", "-", ...], PIPE)
    helpers = f"-@{min(threads, _MOST_SORT_THREADS)}"
    sort = ["sort", helpers, f"-m{_SORT_MB}M", "-T", output.with_suffix("")]
    if reference is None:
        programs.samtools([*sort, "-l1", "-o", output, "-"], fixing.output)
        return fixing
    sorting = programs.samtools([*sort, "-u", "-o", ..., "-"], fixing.output)
    calmd = ["calmd", helpers, "-Q", "--output-fmt=bam,level=1", "-", reference.indexed_path.absolute()]
    with output.open("wb") as file:
        programs.samtools(calmd, sorting.output, file)
    return fixing


def _pump(programs: Programs, *pumps: Callable[[], None]) -> None:
    """Run the functions that carry text from one program to the next, each on a thread."""
    with ThreadPoolExecutor(len(pumps)) as pool:
        running = {pool.submit(pump) for pump in pumps}
        try:
            while running:
                done, running = wait(running, _WATCH_SECONDS, FIRST_EXCEPTION)
                for pump in done:
                    pump.result()
                programs.kill_orphans()
        except BaseException:
            programs.kill()
            raise
    programs.wait()


def _feed(trimming: Subprocess, aligning: Subprocess, rename: Callable[[memoryview], np.ndarray]) -> None:
    """Carry reads from the trimmer to the aligner, and rename them on the way.

    A broken pipe is ignored here, since the exit status of the program behind it tells why it broke.
    """
    with contextlib.suppress(BrokenPipeError), trimming.output as reads, aligning.input as renamed:
        for chunk in dnaio.read_chunks(reads, _CHUNK_BYTES):
            renamed.write(rename(chunk).data)


def _drain(aligning: Subprocess, fixing: Subprocess, tagger: Tagger, header: list[str]) -> None:
    """Carry SAM from `aligning` to `fixing`, and tag its records on the way.

    The lines of `header` are added to the SAM's header. If there are any, the aligner's own read groups are left out.
    """
    with contextlib.suppress(BrokenPipeError), aligning.output as sam, fixing.input as tagged:
        while (line := sam.readline()).startswith(b"@"):
            tagged.write(b"" if header and line.startswith(b"@RG") else line)
        tagged.write("".join([*header, f"@PG\tID:tapwood\tPN:tapwood\tVN:{__version__}\tDS:{PREPARED}\n"]).encode())
        while chunk := line + sam.read(_CHUNK_BYTES) + sam.readline():
            tagged.write(tagger.tag(chunk).data)
            line = b""


def _check_aligned(lane: Lane, given: int, mates: int, tagger: Tagger) -> None:
    """Refuse an aligner's output that has no reads, or no pairs from paired input. It was `given` so many reads.

    The user's own command may leave out unmapped reads, so the counts need not agree.
    """
    if not given:
        log.warning("%s: no reads to align", lane.label)
    elif not tagger.counts[READS]:
        raise TapwoodError(f"{lane.label}: the aligner gave no reads back; it must write SAM to its standard output")
    elif mates == 2 and not tagger.counts[PAIRED_READS]:
        raise TapwoodError(f"{lane.label}: the aligner did not pair the reads; tell it that they are interleaved")


def _is_interleaved(path: Path) -> bool:
    """Return whether a FASTQ file's first two reads have one name. Damage is left for the trimmer to report."""
    names = []
    with contextlib.suppress(Exception), xopen(path, "rb", threads=0) as file:
        names = [re.split(rb"(?:/[12])?\s", title)[0] for title in itertools.islice(file, 0, 5, 4)]
    return len(names) == 2 and names[0] == names[1]
