"""What is within docs/reference/limits.md is called in bounded memory, and what is beyond it is refused."""

import contextlib
import struct
import tracemalloc
import zipfile

import numpy as np
import pysam
import pytest
from builders import Read, edited, evidence_of, molecules, random_bases, write_bam, write_fasta
from input_files import called, refusal, write_cram, write_sparse_fasta

from tapwood.evidence import layout
from tapwood.hts import bgzf
from tapwood.reads import batches
from tapwood.reads.header import MAX_CONTIG_LENGTH, MAX_CONTIGS
from tapwood.reads.records import MAX_READ
from tapwood.simulate.bam import deflate

BASES = edited(random_bases(300, without_cpg=True), 99, "ACGA")
LONG = {"chr1": BASES + "A" * (MAX_READ + 100)}


@contextlib.contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def spanning(span, gap="N", name="wide"):
    return Read(name, 0, 100, "CGAA", f"2M{span - 4}{gap}2M")


def coverage(rows):
    return [int(row.split()[10]) for row in rows]


@pytest.fixture(scope="module")
def long_fasta(tmp_path_factory):
    return write_fasta(tmp_path_factory.mktemp("long") / "a.fa", LONG)


def test_a_read_may_be_as_long_or_span_as_much_as_the_limit(long_fasta, tmp_path):
    reads = [Read("long", 0, 0, LONG["chr1"][:MAX_READ]), spanning(MAX_READ), spanning(MAX_READ, "D", "deleted")]
    assert coverage(called(tmp_path, [write_bam(tmp_path / "a.bam", LONG, reads)], long_fasta)[1]) == [3, 3]


@pytest.mark.parametrize(
    ("read", "cram"),
    [
        (spanning(MAX_READ + 1), False),
        (spanning(MAX_READ + 1), True),
        (spanning(1 << 28, "D"), False),
        (Read("wide", 0, 0, "A" * (MAX_READ + 1), f"1M{MAX_READ}S"), False),
    ],
)
def test_a_read_beyond_the_limit_is_refused_by_name(long_fasta, tmp_path, capfd, read, cram):
    bam = write_bam(tmp_path / "a.bam", LONG, [read])
    line = refusal(tmp_path, [write_cram(bam, long_fasta) if cram else bam], long_fasta, capfd)
    assert "read 'wide'" in line
    assert f"the limit is {MAX_READ:,}" in line


@pytest.mark.slow
def test_many_reads_with_huge_gaps_are_called_in_bounded_memory(long_fasta, tmp_path, monkeypatch):
    bam = write_bam(tmp_path / "a.bam", LONG, [spanning(MAX_READ, name=str(number)) for number in range(100)])
    monkeypatch.setattr(batches, "BATCH_BYTES", 8 << 20)
    called(tmp_path, [bam], long_fasta, "-l", "chr1:1-300")  # compiles the kernels, with those for spilled reads
    with at_most(120):  # Their cells would take 200 at once, and the model takes 16.
        assert coverage(called(tmp_path, [bam], long_fasta, "-l", "chr1:1-300")[1]) == [100, 100]


def test_reads_of_one_name_that_cannot_be_held_at_once_are_refused(long_fasta, tmp_path, capfd):
    bam = write_bam(tmp_path / "a.bam", LONG, [spanning(MAX_READ)] * 129)
    assert "share one name" in refusal(tmp_path, [bam], long_fasta, capfd)


def test_a_deep_pile_is_parsed_in_bounded_memory_and_capped_without_bias(tmp_path, monkeypatch):
    variant = edited(BASES, 100, "A")
    reads = molecules(variant, 10_000) + [Read(f"z{n}", 0, 50, BASES[50:150], mapq=0) for n in range(10_000)]
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": BASES}, reads), write_fasta(tmp_path / "a.fa", {"chr1": BASES})
    ((_, whole),) = evidence_of([bam], fasta, max_coverage=len(reads))
    monkeypatch.setattr(batches, "SLAB_BYTES", 1 << 18)
    monkeypatch.setattr(batches, "BATCH_BYTES", 1 << 19)
    evidence_of([bam], fasta)  # loads the kernels
    with at_most(5):  # the records alone take 6
        ((_, capped),) = evidence_of([bam], fasta)
    assert (len(capped.observations.words), capped.sites["counts"].sum()) == (1000, 20_000)
    for field in (layout.STRAND, layout.CYCLE, layout.TO_END):
        some, every = (layout.unpack(evidence.observations.words, field) for evidence in (capped, whole))
        assert abs(some.mean() - every.mean()) < 4 * every.std() / np.sqrt(len(some))


@pytest.mark.parametrize("length", [300, 1 << 14])
def test_what_hangs_past_a_contigs_end_is_left_out(tmp_path, length):
    contigs = {"chr1": "A" * (length - 2) + "CG"}
    reads = [Read(str(flag), flag, length - 50, "A" * 48 + "CG" * 400) for flag in (0, 16)]
    reads.append(Read("beyond", 0, length + 40_000, "CG" * 50))
    vcf, bed = called(
        tmp_path, [write_bam(tmp_path / "a.bam", contigs, reads)], write_fasta(tmp_path / "a.fa", contigs)
    )
    assert [int(line.split()[1]) for line in vcf] == [length - 1, length]
    assert coverage(bed) == [2, 2]


def test_the_last_bases_of_the_longest_contig_are_called(tmp_path):
    length, bases, bam = MAX_CONTIG_LENGTH, "A" * 50_000 + "CG", tmp_path / "a.bam"
    with pysam.AlignmentFile(bam, "wb", reference_names=["a"], reference_lengths=[length]) as out:
        for flag in (0, 16):
            line = f"r\t{flag}\ta\t{length - 49}\t60\t50M\t*\t0\t0\t{bases[-50:]}\t*"
            out.write(pysam.AlignedSegment.fromstring(line, out.header))
    pysam.index("-c", str(bam))
    vcf, _ = called(tmp_path, [bam], write_sparse_fasta(tmp_path / "a.fa", {"a": length}, bases))
    assert [int(line.split()[1]) for line in vcf] == [length - 1, length]


@pytest.mark.parametrize(
    ("contigs", "length", "words"),
    [(MAX_CONTIGS + 1, 1, "limit is 16,777,216"), (1, MAX_CONTIG_LENGTH + 1, "limit of 2,147,483,647 bases")],
)
def test_too_many_contigs_or_too_long_a_one_are_refused(long_fasta, tmp_path, capfd, contigs, length, words):
    header = b"BAM\1" + struct.pack("<III2sI", 0, contigs, 2, b"a", length)
    (tmp_path / "a.bam").write_bytes(deflate(header) + bgzf.EOF_BLOCK)
    assert words in refusal(tmp_path, [tmp_path / "a.bam"], long_fasta, capfd)


def test_a_model_that_unpacks_to_more_than_the_limit_is_refused_unread(sample, tmp_path, capfd):
    with zipfile.ZipFile(tmp_path / "a.model", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.getinfo("model.json").file_size = (4 << 30) + 1
    assert "more than 4 GiB" in refusal(tmp_path, [sample.bam], sample.fasta, capfd, "--model", tmp_path / "a.model")
