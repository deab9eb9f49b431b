"""Our BAM decoder beside pysam, on the specification's own files and on random valid records."""

import array
import gzip
import itertools
import random
import tarfile

import oracle
import pysam
import pytest
from builders import evidence_of
from input_files import write_cram, write_sparse_fasta

from tapwood.genome.reference import Reference
from tapwood.hts import bgzf
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.reads import records as bam
from tapwood.reads.alignments import Alignments
from tapwood.simulate.bam import deflate

CODES = "=ACMGRSVTWYHKDBN"
BASES = "CG" * 20_000  # so that every base of a read is counted at a CpG


@pytest.fixture(autouse=True)
def _no_masks(monkeypatch):
    """None is used here, and the oracle cannot place one on a read that begins with an insertion."""
    monkeypatch.setattr(oracle, "_five_prime_positions", lambda *_: set())


def our_fields(data, record):
    core = data[record : record + bam.NAME].view(bam.CORE)[0]
    length, packed, (cigar, count) = int(core["length"]), bam.seq_start(data, record), bam.find_cigar(data, record)
    tags = bam.tags_start(data, record)
    qualities = data[tags - length : tags].tolist()
    return (
        data[record + bam.NAME :][: core["name_size"] - 1].tobytes().decode(),
        *core[["flag", "position", "mapq", "mate_contig", "mate_position", "insert"]].tolist(),
        [bam.cigar_operation(data, cigar, index) for index in range(count)],
        "".join(CODES[code] for byte in data[packed : tags - length].tolist() for code in divmod(byte, 16))[:length],
        [] if qualities[:1] == [255] else qualities,
    )


def their_fields(read):
    return (
        read.query_name,
        *(read.flag, read.reference_start, read.mapping_quality),
        *(read.next_reference_id, read.next_reference_start, read.template_length),
        read.cigartuples or [],
        read.query_sequence or "",
        list(read.query_qualities or []),
    )


def opened(path, fasta):
    return pysam.AlignmentFile(path, reference_filename=str(fasta))


def compare_records(path, fasta, slab_bytes=1 << 20):
    """All that begin on a contig. Returns their number."""
    alignments, compared = Alignments([path], Reference(fasta)), 0
    with opened(path, fasta) as file:
        reads = list(file.fetch(until_eof=True))
        for contig, length in zip(file.references, file.lengths, strict=True):
            theirs = [their_fields(r) for r in reads if r.reference_name == contig and r.reference_start < length]
            slabs = alignments.slabs(contig, 0, length, slab_bytes)
            assert [our_fields(slab.data, at) for slab in slabs for at in slab.records] == theirs, (path.name, contig)
            compared += len(theirs)
    return compared


def compare_counts(path, fasta):
    """At each reference CpG. Returns their number."""
    compared = 0
    for window, evidence in evidence_of([path], fasta):
        cpgs = evidence.cpgs
        with pysam.FastaFile(str(fasta)) as file:
            bases = file.fetch(window.contig, 0, window.end + len(BASES)).upper() + "N" * bam.MAX_READ
        covering = oracle.by_position(oracle.fragments(path, window.contig, bases))
        ours = {int(cpg["position"]): cpg for cpg in cpgs}
        for at in {position - side for position in list(covering) for side in (0, 1)} | ours.keys():
            if window.start <= at < window.end - 1 and bases[at : at + 2] == "CG":
                for side, name in itertools.product((0, 1), ("coverage", "converted", "unconverted", "snp", "no_snp")):
                    assert ours[at][name][side] == oracle.cpg_counts(covering, at, side)[name], (path.name, at, name)
                compared += 1
    return compared


def has_plain_pairs(reads):
    """The oracle joins all reads of a name, where Tapwood also asks that they point at each other."""
    by_name = {}
    for read in reads:
        if read.is_mapped and not read.is_secondary and not read.is_supplementary:
            by_name.setdefault(read.query_name, []).append(read)
    return all(
        len(mates) == 2
        and mates[0].is_read2 != mates[1].is_read2
        and mates[0].is_reverse != mates[1].is_reverse
        and [read.reference_start for read in mates] == [read.next_reference_start for read in mates[::-1]]
        for mates in by_name.values()
        if len(mates) > 1
    )


@pytest.fixture(scope="module")
def specification(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("specification")
    with tarfile.open(real_data / "hts-specs-passed.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def sorted_copy(source, fasta, target):
    """The copy's contigs, or nothing if it has none. SAM needs no reference, so no `UR` field is followed."""
    if not source.stat().st_size:
        return {}, []
    reference = ["--reference", str(fasta)] if source.suffix == ".cram" else []
    pysam.sort("-m", "10M", *reference, "-O", "bam", "-o", str(target), str(source))
    with pysam.AlignmentFile(target, check_sq=False) as file:
        pysam.index("-c" if max(file.lengths, default=0) > LINEAR_INDEX_LIMIT else "-b", str(target))
        return dict(zip(file.references, file.lengths, strict=True)), list(file.fetch(until_eof=True))


@pytest.mark.slow
def test_every_file_of_the_specification_is_decoded_as_in_pysam(specification, tmp_path, monkeypatch):
    monkeypatch.setenv("REF_PATH", str(tmp_path))  # or htslib may look for a contig on a public server
    worm, files, records, cpgs = specification / "cram/ce.fa", 0, 0, 0
    for source in sorted([*specification.rglob("*.sam"), *specification.rglob("*.cram")]):
        path = tmp_path / f"{source.name}.bam"
        lengths, reads = sorted_copy(source, worm, path)
        if lengths:
            is_worm = lengths.items() <= Reference(worm).lengths.items()
            fasta = worm if is_worm else write_sparse_fasta(tmp_path / "ref.fa", lengths, BASES)
            files, records = files + 1, records + compare_records(path, fasta)
            if has_plain_pairs(reads) and (is_worm or max(lengths.values()) < len(BASES)):
                cpgs += compare_counts(path, fasta)
    assert (files, records, cpgs) == (157, 7362, 280)


def test_the_indexed_crams_of_the_specification_are_decoded_as_in_pysam(specification, tmp_path, monkeypatch):
    monkeypatch.setenv("REF_PATH", str(tmp_path))
    crams = [index.with_suffix("") for index in specification.rglob("*.crai") if "unmapped" not in index.name]
    for cram in crams:
        cram.with_suffix(".cram.crai").touch()
    assert sum(compare_records(cram, specification / "cram/ce.fa") for cram in crams) > 1000


def random_record(rng, header, number):
    """Anything that the specification allows, as long as it stays on its contig."""
    read = pysam.AlignedSegment(header)
    read.query_name = "".join(rng.choices("aZ09:/#~", k=rng.choice([0, 3, 30, 248]))) + str(number)
    read.flag = rng.choice([0, 16, 99, 147, 83, 163, rng.randrange(1 << 12) | bam.PAIRED])
    read.reference_id, read.reference_start = rng.randrange(2), rng.choice([0, 16_300]) + rng.randrange(200)
    read.mapping_quality = rng.choice([0, 1, 60, 254, 255])
    read.next_reference_id, read.next_reference_start = rng.randrange(-1, 2), rng.randrange(-1, 20_000)
    read.template_length = rng.randrange(-(1 << 31) + 1, 1 << 31)
    middle = [
        (rng.choice([0, 0, 0, 1, 2, 3, 6, 7, 8]), rng.choice([0, 1, 2, 7, 30, 256])) for _ in range(rng.randint(1, 5))
    ]
    left, right = ([(kind, rng.randint(1, 9)) for kind in (5, 4) if rng.random() < 0.3] for _ in range(2))
    read.cigartuples = cigar = left + middle + right[::-1]
    length = sum(size for kind, size in cigar if kind in (0, 1, 4, 7, 8))
    if length and rng.random() < 0.9:
        read.query_sequence = "".join(rng.choices("ACGT" * 8 + CODES, k=length))
        read.query_qualities = rng.choices(range(94), k=length) if rng.random() < 0.9 else None
    tags = [("XA", "q", "A"), ("Xc", -1), ("XS", 300), ("Xf", 0.5), ("XZ", "CGBI"), ("XH", "1AE3", "H"), ("XE", "")]
    read.set_tags(rng.sample([*tags, ("XB", array.array("I", range(number % 4)))], rng.randrange(5)))
    return read


@pytest.mark.parametrize("seed", range(3))
def test_random_valid_records_are_decoded_as_in_pysam(tmp_path, seed):
    rng, lengths, path = random.Random(seed), {"a": 20_000, "b": 20_000}, tmp_path / "a.bam"
    fasta = write_sparse_fasta(tmp_path / "ref.fa", lengths, BASES)
    with pysam.AlignmentFile(
        path, "wb", reference_names=list(lengths), reference_lengths=list(lengths.values())
    ) as out:
        reads = [random_record(rng, out.header, number) for number in range(300)]
        for read in sorted(reads, key=lambda read: (read.reference_id, read.reference_start)):
            out.write(read)
    data = gzip.decompress(path.read_bytes())
    cuts = [0, *sorted(rng.sample(range(30, len(data)), 100)), len(data)]  # anywhere, and with empty blocks between
    blocks = [deflate(data[start:end]) + bgzf.EOF_BLOCK * (end % 5 == 0) for start, end in itertools.pairwise(cuts)]
    path.write_bytes(b"".join(blocks) + bgzf.EOF_BLOCK)
    pysam.index(str(path))
    assert compare_records(path, fasta, slab_bytes=rng.choice([100, 5000])) == len(reads)
    assert compare_counts(path, fasta) > 500


@pytest.mark.parametrize("cram", [False, True])
def test_a_cigar_of_more_operations_than_a_record_holds_is_decoded_as_in_pysam(tmp_path, cram):
    fasta, path = write_sparse_fasta(tmp_path / "ref.fa", {"a": len(BASES)}, BASES), tmp_path / "a.bam"
    line = f"long\t0\ta\t1\t60\t{'1M1I' * 33_000}\t*\t0\t0\t{'CAGA' * 16_500}\t*\tXB:B:s,1,2\tXZ:Z:CG"
    with pysam.AlignmentFile(path, "wb", reference_names=["a"], reference_lengths=[len(BASES)]) as out:
        out.write(pysam.AlignedSegment.fromstring(line, out.header))
    pysam.index(str(path))
    assert compare_records(write_cram(path, fasta) if cram else path, fasta) == 1
