"""Small references and alignment files, built in plain sight of the tests that use them."""

import gzip
import re
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
import pysam

from tapwood.chemistry.table import ChemistryTable
from tapwood.cli.main import main
from tapwood.engine import sources, windows
from tapwood.engine.loop import Collector, Engine
from tapwood.engine.recipe import Recipe
from tapwood.evidence.classes import INDEL
from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import parse_regions
from tapwood.genome.targets import regions_and_targets
from tapwood.profile.library import Profile
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute

OT_FLAGS, OB_FLAGS = (99, 147), (83, 163)
PLAIN_PROFILE = Profile([], "standard", [0], None, 0.0, {}, {}, [], 30, {}, {}, [0, 0], [])


@dataclass
class Read:
    name: str
    flag: int
    start: int
    bases: str | None
    cigar: str | None = None
    quality: int | list | None = 35
    mapq: int = 60
    mate_start: int = -1
    contig: str = "chr1"
    tags: list = field(default_factory=list)
    mate_contig: str | None = None


def pair(one, other):
    one.mate_start, other.mate_start = other.start, one.start
    return [one, other]


def random_bases(length, seed=0, without_cpg=False):
    text = "".join(np.random.default_rng(seed).choice(list("ACGT"), length))
    return text.replace("CG", "CA") if without_cpg else text


def edited(text, at, new):
    return text[:at] + new + text[at + len(new) :]


def write_fasta(path, contigs):
    path.write_text("".join(f">{name}\n{bases}\n" for name, bases in contigs.items()))
    pysam.faidx(str(path))
    return path


def write_bam(path, contigs, reads, sample="s", index=True, groups=("g",)):
    header = {
        "HD": {"VN": "1.6", "SO": "coordinate"},
        "SQ": [{"SN": name, "LN": len(bases)} for name, bases in contigs.items()],
        "RG": [{"ID": group, "SM": sample} for group in groups],
    }
    order = list(contigs)
    with pysam.AlignmentFile(path, "wb", header=header) as out:
        for read in sorted(reads, key=lambda read: (order.index(read.contig), read.start)):
            record = pysam.AlignedSegment(out.header)
            record.query_name, record.flag, record.mapping_quality = read.name, read.flag, read.mapq
            record.reference_name, record.reference_start = read.contig, read.start
            record.cigarstring = None if read.cigar == "*" else read.cigar or f"{len(read.bases)}M"
            record.query_sequence = read.bases
            if read.bases and read.quality is not None:
                uniform = isinstance(read.quality, int)
                record.query_qualities = [read.quality] * len(read.bases) if uniform else read.quality
            if read.flag & 1:
                record.next_reference_name = read.mate_contig or read.contig
                record.next_reference_start = read.mate_start
            record.set_tags(read.tags)
            out.write(record)
    if index:
        pysam.index(str(path))
    return path


def random_reads(bases, count, seed, contig="chr1"):
    """Pairs that overlap, abut, pass each other or lie apart, and single reads, with every CIGAR operation."""
    rng = np.random.default_rng(seed)

    def read(name, flag, start):
        start = int(np.clip(start, 0, len(bases) - 160))
        at, letters, cigar = start, "", "3H" if rng.random() < 0.05 else ""
        if rng.random() < 0.2:
            letters += random_bases(clip := int(rng.integers(1, 12)), at)
            cigar += f"{clip}S"
        for block in range(rng.integers(1, 4)):
            if block:
                size, operation = int(rng.integers(1, 6)), rng.choice(list("IDNP"))
                cigar += f"{size}{operation}"
                letters += "A" * size * (operation == "I")
                at += size * (operation in "DN")
            size = int(rng.integers(5, 45))
            wrong = rng.choice(list("ACGTTTAAN=R"), size)
            letters += "".join(np.where(rng.random(size) < 0.08, wrong, list(bases[at : at + size])))
            cigar += f"{size}{rng.choice(list('MMM=X'))}"
            at += size
        if rng.random() < 0.2:
            letters += random_bases(clip := int(rng.integers(1, 12)), at)
            cigar += f"{clip}S"
        quality = None if rng.random() < 0.03 else rng.choice([2, 9, 10, 25, 37, 37, 37], len(letters)).tolist()
        flag |= int(rng.choice([0] * 30 + [256, 512, 1024, 2048]))
        mapq = int(rng.choice([0, 1, 60, 60, 60, 60, 255]))
        return Read(name, flag, start, letters, cigar, quality, mapq, contig=contig)

    reads = []
    for number in range(count):
        name, start = f"{contig}.{seed}.{number}", rng.integers(-20, len(bases))
        if rng.random() < 0.15:
            reads.append(read(name, int(rng.choice([0, 16])), start))
        else:
            flags = (OT_FLAGS, OB_FLAGS, (97, 145))[rng.choice([0, 0, 0, 0, 1, 1, 1, 1, 2])]
            reads += pair(read(name, flags[0], start), read(name, flags[1], start + rng.integers(-120, 120)))
    return reads


def fragment(name, bases, start, end, is_top=True, methylated=False, length=100):
    """The two reads of a molecule, the forward one first, with every CpG converted or none."""
    bases = bases.replace("CG", "TG" if is_top else "CA") if methylated else bases
    flags, length = OT_FLAGS if is_top else OB_FLAGS[::-1], min(length, end - start)
    forward = Read(name, flags[0], start, bases[start : start + length])
    return pair(forward, Read(name, flags[1], end - length, bases[end - length : end]))


def clipped(read, left=0, right=0):
    """A gapless read, with so many bases soft-clipped at each end."""
    runs = zip((left, len(read.bases) - left - right, right), "SMS", strict=True)
    return replace(read, start=read.start + left, cigar="".join(f"{size}{kind}" for size, kind in runs if size))


def clipped_at_a_change(bases, at, lost, gained, methylated=False):
    """Single reads across the place where `gained` replaces `lost` bases, each aligned only on its longer side."""
    haplotype, reads = bases[:at] + gained + bases[at + lost :], []
    for before in range(12, 140, 3):
        is_top, after = before % 2 == 0, 150 - before - len(gained)
        text = haplotype.replace("CG", "TG" if is_top else "CA") if methylated else haplotype
        start, cigar = (
            (at - before, f"{before}M{150 - before}S") if before > after else (at + lost, f"{150 - after}S{after}M")
        )
        reads.append(Read(f"{at}.{before}", 0 if is_top else 16, start, text[at - before :][:150], cigar))
    return reads


def half_mapped(mapped, lost, as_sequenced=False):
    """A pair as aligners write it when they place only one read. bwa turns the other to its mate's strand."""
    is_reverse = bool(mapped.flag & 16) and not as_sequenced
    bases, quality = lost.bases, lost.quality
    if is_reverse != bool(lost.flag & 16):
        bases = bases[::-1].translate(str.maketrans("ACGT", "TGCA"))
        quality = quality[::-1] if isinstance(quality, list) else quality
    flag = lost.flag & ~(2 | 16) | 4 | 16 * is_reverse
    lost = replace(lost, flag=flag, start=mapped.start, bases=bases, quality=quality, cigar="*", mapq=0)
    return pair(replace(mapped, flag=mapped.flag & ~(2 | 32) | 8 | 32 * is_reverse), lost)


def as_duplicates(reads):
    return [replace(read, flag=read.flag | 1024) for read in reads]


def mistreated_reads(bases, count, seed):
    """Random fragments as they should be aligned, and with the clips, flags and losses of a careless aligner."""
    rng, right, wrong = np.random.default_rng(seed), [], []
    for number in range(count):
        size, (is_top, methylated, as_sequenced) = int(rng.integers(70, min(len(bases), 700))), rng.random(3) < 0.5
        start = int(rng.integers(0, len(bases) - size))
        reads = fragment(f"m{seed}.{number}", bases, start, start + size, is_top, methylated, length=70)
        for read in reads:
            read.quality = rng.choice([5, 20, 37], len(read.bases)).tolist()
        right += reads
        cut = pair(*(clipped(read, *(rng.integers(0, 25, 2) * (rng.random(2) < 0.4)).tolist()) for read in reads))
        fate, lost = rng.random(), int(rng.integers(2))
        if fate < 0.3:
            cut = half_mapped(cut[1 - lost], reads[lost], as_sequenced)
            cut = as_duplicates(cut[:1]) + cut[1:] if fate < 0.2 else cut
        elif fate < 0.5 and "S" in cut[lost].cigar:
            cut[lost].mapq = 0
        wrong += [replace(read, flag=read.flag & ~2) for read in cut] if fate > 0.8 else cut
    return right, wrong


def molecules(haplotype, count, methylated=0.0, centre=100, contig="chr1", strands="TB", label=""):
    """`count` single-end reads of each strand over `centre`. The given share of them has every CpG converted."""
    reads = []
    for strand in strands:
        for number in range(count):
            bases = haplotype
            if number < round(methylated * count):
                bases = bases.replace("CG", "TG" if strand == "T" else "CA")
            start = max(centre - 20 - number * 13 % 60, 0)
            name = f"{label}{haplotype[centre - 2 : centre + 3]}{strand}{number}"
            reads.append(Read(name, 0 if strand == "T" else 16, start, bases[start : start + 100], contig=contig))
    return reads


EVIDENCE = ("read_counts", "callable_runs", "sites", "alleles", "cpgs", "observations", "fragment_ids")


def windows_of(volume):
    """Inside this, the CPU's windows have at most so many compressed bytes, or one tile."""
    return mock.patch.object(windows, "cpu_window_size", return_value=windows.WindowSize(volume, 64))


def results_of(bams, fasta, needs, window_bytes=1 << 22, regions=(), device="cpu", recipe=None, **settings):
    """Each window's result, with the named products."""
    alignments, engine = Alignments(bams, Reference(fasta)), Engine(Compute(device, threads=1), recipe)
    with windows_of(window_bytes):
        chosen = parse_regions(regions, alignments.reference)
        source = sources.ReadsSource(alignments, chosen, engine.compute, ParseSettings(**settings))
        engine.run(source, [results := Collector(lambda result: result, *needs)])
    return results.found


def evidence_of(bams, fasta, *more, callable_depth=0, chemistry=None, model=None, given=None, **options):
    """Each window with its evidence, and with any further products that are named."""
    _, targets = regions_and_targets(options.get("regions", ()), Reference(fasta))
    recipe = Recipe(
        None, chemistry or ChemistryTable(), model, callable_depth=callable_depth, targets=targets, given=given or {}
    )
    results = results_of(bams, fasta, (*EVIDENCE, *more), recipe=recipe, **options)
    return [(result.window, result) for result in results]


def snv_sites(result):
    """Each site of SNVs, with its observations. The indels' sites come after them."""
    count = len(result.sites) - np.count_nonzero(result.alleles.rows["kind"] == INDEL)
    words = np.split(result.observations.words, result.observations.starts[1:-1])
    return list(zip(result.sites[:count], words[:count], strict=True))


def alts_of(result):
    """The position and the base of each candidate allele."""
    rows, bases = result.alleles
    return [(int(row["position"]), decode(bases[row["alt"] :][: row["length"]])) for row in rows]


def tapwood(*arguments):
    """Run a command in this process, and return its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def lines_of(path):
    """The lines that are not header."""
    data = path.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    return re.findall(r"^[^#].*", text, re.MULTILINE)
