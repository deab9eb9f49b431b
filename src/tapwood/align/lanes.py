"""Take each lane of a sample through an aligner, and spill its finished records and its fragments' keys."""

import contextlib
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align import foreign
from tapwood.align.aligners import OtherAligner
from tapwood.align.bam_writer import Headers
from tapwood.align.duplicates import Duplicates, sort_keys
from tapwood.align.fastq_files import BatchSize, TextBatch, count_mates, read_batches
from tapwood.align.fastq_reads import Layout, Trimmed, as_fastq, layout_of, trim_batch
from tapwood.align.finishing import Finishing, Records, finish_records
from tapwood.align.genome import Genome
from tapwood.align.mapper.index import SeedIndex
from tapwood.align.mapper.placing import LONGEST_READ, LaneModel, fit_lane, place_fragments
from tapwood.align.mapper.records import write_records
from tapwood.align.programs import ProgramError, Programs
from tapwood.align.rrbs import is_rrbs
from tapwood.align.settings import APPENDED, IN_NAME, MINIBWA, AlignSettings, Umi
from tapwood.align.sorting import Run, Sorter, make_run
from tapwood.align.stations import Shared, Stations
from tapwood.genome.reference import Reference
from tapwood.output.header import ESCAPES
from tapwood.reads.header import Header
from tapwood.reads.records import FLAG, PAIRED, SECONDARY, SUPPLEMENTARY
from tapwood.runtime.backend import CPU, Backend
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import work_folder

log = logging.getLogger(__name__)

LARGEST_BATCH = BatchSize(64 << 20, 180_000)
"""The size of a batch at scale 1, unless the lane is too small to keep all threads busy so."""
_BATCHES_A_THREAD = 8
"""A small lane is cut into so many batches for each thread of the CPU, so that they end at about the same time."""
_LEAST_READS = 4096
"""A batch has room for at least this many reads."""
_USUAL_INFLATION = 4.5
"""FASTQ text is about this many times the size of its compressed file."""
_ALIGNING_THREADS_AN_INFLATER = 16
"""On the CPU, one thread inflates enough for this many that align."""
_Batches = Iterator[TextBatch | TapwoodError]


class Lane(NamedTuple):
    """The reads of one row of the sample sheet."""

    files: Sequence[Path]
    """The lane's one or two FASTQ files, or its BAM or CRAM."""
    is_fastq: bool = True

    @property
    def label(self) -> str:
        return " and ".join(map(str, self.files))


class Library(NamedTuple):
    """A sample's lanes, whose duplicates are marked together."""

    sample: str
    lanes: Sequence[Lane]
    umi: Umi


class _Reading(NamedTuple):
    """How a lane is read."""

    lane: Lane
    mates: int
    layout: Layout
    is_marked: bool
    """Whether its duplicates are marked."""


class _Done(NamedTuple):
    """A batch on the host, ready to be spilled. One without records has no run."""

    run: Run | None
    keys: np.ndarray | None
    counts: dict[str, int]


class Intake:
    """The first half of a sample's alignment, after which all of its records are in `sorter`."""

    def __init__(
        self,
        library: Library,
        reference: Reference,
        settings: AlignSettings,
        stations: Stations,
        genome: Shared[Genome],
        sinks: tuple[Sorter, Duplicates],
    ) -> None:
        self._library, self._reference, self._settings = library, reference, settings
        self._stations, self.genome, (self._sorter, self._duplicates) = stations, genome, sinks
        self._layout = layout_of(library.umi, settings)
        self._umi_place = APPENDED if library.umi.is_given and library.umi.place != IN_NAME else library.umi.place
        self.headers = Headers(reference)
        self.fragments = 0
        """The number of serials that the lanes so far have used."""
        self.marks_duplicates = False
        """Whether the duplicates of any lane so far are to be marked."""

    def align(self, number: int, index: Shared[SeedIndex]) -> Counter[str]:
        """Align a lane with our own aligner. Return its counts of reads, as all these methods do."""
        lane = self._library.lanes[number]
        group, line = self._read_group(number)
        finishing = self.headers.add(self.headers.own._replace(text=line), lane.label, group, self._umi_place)

        def trim(backend: Backend, batch: TextBatch | TapwoodError) -> Trimmed:
            trimmed = self._trim(backend, reading, batch)
            if trimmed.fragments.longest > LONGEST_READ:
                raise TapwoodError(
                    f"{lane.label}: a read has {trimmed.fragments.longest:,} bases, and our aligner's limit is "
                    f"{LONGEST_READ:,}; choose the aligner {MINIBWA}"
                )
            return trimmed

        def align(backend: Backend, batch: TextBatch | TapwoodError) -> _Done:
            (fragments, counts), genome = trim(backend, batch), self.genome.on(backend)
            if not len(fragments.rows):
                return _Done(None, None, counts)
            placed = place_fragments(backend, genome, index.on(backend), fragments, model)
            records = write_records(backend, genome, fragments, placed)
            del fragments, placed
            return self._finish(backend, records, finishing, lane, reading.is_marked, counts)

        def take(batch: TextBatch | TapwoodError) -> dict[str, int]:
            return self._spill(self._stations.run(lambda backend: align(backend, batch)))

        counts = Counter[str]()
        with self._open(number) as (reading, batches):
            if first := next(batches, None):
                model = self._stations.run(
                    lambda backend: fit_lane(
                        backend, self.genome.on(backend), index.on(backend), trim(backend, first).fragments
                    )
                )
                _announce(lane, model)
                reading = reading._replace(layout=reading.layout.directed(model.is_reversed, model.is_mixed))
                counts = sum(map(Counter, self._stations.workers.map(take, itertools.chain([first], batches))), counts)
        self.fragments += counts["reads"] // reading.mates
        return counts

    def align_by(self, number: int, aligner: OtherAligner) -> Counter[str]:
        """Align a lane with another aligner, which gets trimmed, interleaved FASTQ."""
        with self._open(number) as (reading, batches):
            return self._pass_through(number, aligner, reading, batches)

    def _pass_through(self, number: int, aligner: OtherAligner, reading: _Reading, batches: _Batches) -> Counter[str]:
        lane, mates, counts = reading.lane, reading.mates, Counter[str]()

        def trimmed() -> Iterator[np.ndarray]:
            for batch in batches:
                fragments, found = self._trim(CPU, reading, batch)
                counts.update(found)
                yield as_fastq(CPU, fragments)

        (group, line), is_minibwa = self._read_group(number), aligner.name == MINIBWA
        line += f"@PG\tID:{MINIBWA}\tPN:{MINIBWA}\tVN:{aligner.version}\n" * is_minibwa
        name, command = (
            MINIBWA if is_minibwa else "the aligner's command",
            aligner.command(self._stations.threads, mates),
        )
        contigs = Path(f"{self._reference.indexed_path.absolute()}.fai") if is_minibwa else None
        not_sam = TapwoodError(f"{lane.label}: the aligner wrote something other than SAM; correct its command")
        try:
            with Programs(lane.label) as programs:
                stream = foreign.start_aligner(programs, name, command, contigs, trimmed())
                header = stream.header(lane.label) or self.headers.own
                if not header.names:
                    raise not_sam
                if mates == 2 and re.match(r"@HD.*\tSO:coordinate", header.text):
                    raise TapwoodError(f"{lane.label}: the aligner's command sorts the reads; take that step out")
                header = header._replace(text=re.sub(r"(?m)^@RG.*\n", "", header.text) + line)
                taken = self._take(lane, reading.is_marked, stream, header, group, self._umi_place)
        except ProgramError as error:
            if error.program != foreign.CONVERTER or error.was_killed:
                raise
            if foreign.NO_HEADER not in str(error):
                raise not_sam from error
            if counts["reads"] > counts["too_short"]:
                raise TapwoodError(
                    f"{lane.label}: the aligner gave no reads back, or wrote something other than SAM; it must write "
                    "SAM to its standard output"
                ) from error
            taken = Counter()
        # The user's own command may leave out unmapped reads, so the counts need not agree.
        if counts["reads"] > counts["too_short"] and not taken["reads"]:
            raise TapwoodError(
                f"{lane.label}: the aligner gave no reads back; it must write SAM to its standard output"
            )
        if taken["reads"] and mates == 2 and not taken["paired"]:
            raise TapwoodError(f"{lane.label}: the aligner did not pair the reads; tell it that they are interleaved")
        return counts + Counter(mapped=taken["mapped"])

    def adopt(self, number: int, output: Path) -> Counter[str]:
        """Take a lane that came aligned, so that its duplicates are marked by their UMIs."""
        lane, fasta = self._library.lanes[number], self._reference.indexed_path
        with work_folder(output) as folder, Programs(lane.label) as programs:
            stream = foreign.start_collating(programs, lane.files[0], fasta, Path(folder), self._stations.threads)
            header = stream.header(lane.label) or self.headers.own
            taken = self._take(lane, self._settings.mark_duplicates, stream, header, "", self._library.umi.place)
        return Counter(reads=taken["reads"], mapped=taken["mapped"])

    @contextlib.contextmanager
    def _open(self, number: int) -> Iterator[tuple[_Reading, _Batches]]:
        """Yield how a lane is to be read, which its first batch shows, and all its batches."""
        lane, stations = self._library.lanes[number], self._stations
        mates = count_mates(lane.files)
        if mates == 1 and self._library.umi.prefixes[1]:
            raise TapwoodError(f"{lane.label}: single reads, but the umi has two read structures; give one")
        log.info("%s: aligning %s", lane.label, ("single reads", "pairs")[mates - 1])
        text = sum(
            path.stat().st_size * (1 if path.suffix in (".fq", ".fastq") else _USUAL_INFLATION) for path in lane.files
        )
        batches = text / LARGEST_BATCH.text_bytes / (1 if stations.is_gpu else _BATCHES_A_THREAD * stations.threads)
        text_bytes, reads = (int(min(batches, stations.scale) * most) for most in LARGEST_BATCH)
        size = BatchSize(text_bytes, max(reads, min(_LEAST_READS, LARGEST_BATCH.reads)))
        threads = stations.threads // (1 if stations.is_gpu else _ALIGNING_THREADS_AN_INFLATER)
        reading = _Reading(lane, mates, self._layout, self._settings.mark_duplicates)
        with contextlib.closing(read_batches(lane.files, mates, size, threads, stations.buffer)) as rest:
            first = list(itertools.islice(rest, 1))
            if first and self._is_rrbs(reading, first[0]):
                reading = self._as_rrbs(reading)
            yield reading, itertools.chain(first, rest)

    def _is_rrbs(self, reading: _Reading, batch: TextBatch | TapwoodError) -> bool:
        """Only the fragments' rows come back from the device, since the host has the text that they point into."""
        if isinstance(batch, TapwoodError):
            raise batch
        rows = self._stations.run(lambda backend: backend.download(self._trim(backend, reading, batch).fragments.rows))
        return is_rrbs(np.concatenate(batch.texts), rows)

    def _as_rrbs(self, reading: _Reading) -> _Reading:
        """Return how a lane of RRBS is read.

        All molecules of a locus have the same ends, so only UMIs can tell which are copies. They would also all keep
        the same few bases of adapter, as a variant, unless a mate shows where they end.
        """
        has_umis = self._library.umi.is_given
        marking = "their duplicates are found by their UMIs" if has_umis else "without UMIs, no duplicates are marked"
        log.info(
            "%s: RRBS, since the reads begin at MspI sites%s", reading.lane.label, f"; {marking}" * reading.is_marked
        )
        layout = reading.layout._replace(after_sites=int(reading.mates == 1))
        return reading._replace(layout=layout, is_marked=reading.is_marked and has_umis)

    def _read_group(self, number: int) -> tuple[str, str]:
        """Return the name of a lane's read group, and its line in the header."""
        sample = self._library.sample.translate(ESCAPES)
        return f"{sample}.{number + 1}", f"@RG\tID:{sample}.{number + 1}\tSM:{sample}\tLB:{sample}\tPL:ILLUMINA\n"

    def _trim(self, backend: Backend, reading: _Reading, batch: TextBatch | TapwoodError) -> Trimmed:
        if isinstance(batch, TapwoodError):
            raise batch
        return trim_batch(backend, batch, reading.lane.files, reading.mates, reading.layout, self.fragments)

    def _take(
        self, lane: Lane, is_marked: bool, stream: foreign.RecordStream, header: Header, group: str, umi_place: str
    ) -> Counter[str]:
        """Finish and spill another program's records. Count their `reads`, and those `paired` and `mapped`."""
        finishing = self.headers.add(header, lane.label, group, umi_place)

        def take(records: Records) -> dict[str, int]:
            flags = records.data[records.starts[:, None] + [FLAG, FLAG + 1]].view("<u2").ravel()
            flags = flags[flags & (SECONDARY | SUPPLEMENTARY) == 0]
            counts = {
                "fragments": len(records.serials),
                "reads": len(flags),
                "paired": int(np.count_nonzero(flags & PAIRED)),
            }
            return self._spill(
                self._stations.run(
                    lambda backend: self._finish(backend, backend.upload(records), finishing, lane, is_marked, counts)
                )
            )

        batches = stream.batches(lane.label, self.fragments, LARGEST_BATCH.text_bytes)
        counts = sum(map(Counter, self._stations.workers.map(take, batches)), Counter[str]())
        self.fragments += counts["fragments"]
        return counts

    def _finish(
        self,
        backend: Backend,
        records: Records,
        finishing: Finishing,
        lane: Lane,
        is_marked: bool,
        counts: dict[str, int],
    ) -> _Done:
        finishing = finishing._replace(names_molecules=is_marked and bool(finishing.umi))
        self.headers.names_molecules |= finishing.names_molecules
        finished = finish_records(backend, self.genome.on(backend), records, finishing, lane.label)
        keys = backend.download(sort_keys(backend, finished.keys)) if is_marked else None
        return _Done(
            make_run(backend, finished.records, self._stations.buffer), keys, counts | {"mapped": finished.mapped}
        )

    def _spill(self, done: _Done) -> dict[str, int]:
        if done.run:
            self._sorter.add(done.run)
        if done.keys is not None:
            self._duplicates.add(done.keys)
            self.marks_duplicates = True
        return done.counts


def _announce(lane: Lane, model: LaneModel) -> None:
    """Log what a lane's first fragments have shown, unless it is directional."""
    if model.is_mixed:
        log.info("%s: non-directional, so each fragment is aligned as either strand", lane.label)
    elif model.is_reversed:
        log.info("%s: read 1 is a copy of the original strand, as in PBAT", lane.label)
