import gzip
import shutil
import struct
import subprocess
import types

import numpy as np
import pysam
import pytest
from builders import Read, random_bases, random_reads, write_bam, write_fasta

from tapwood.engine.windows import cpu_groups, deal_shards, plan_windows
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.hts import bgzf
from tapwood.hts.index import TILE
from tapwood.reads.alignments import Alignments
from tapwood.reads.filter import read_filter
from tapwood.reads.records import Tags
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import IS_COUNTED, view_reads
from tapwood.runtime.backend import CPU
from tapwood.runtime.errors import TapwoodError

CONTIGS = {"chr1": random_bases(200_000, 1), "empty": "ACGT" * 100, "HLA-A*01:01": random_bases(3000, 2)}
EVERYTHING = ParseSettings(min_mapq=0, include_flags=0, exclude_flags=0)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    reads = random_reads(CONTIGS["chr1"], 4000, 1) + random_reads(CONTIGS["HLA-A*01:01"], 50, 2, "HLA-A*01:01")
    write_bam(folder / "reads.bam", CONTIGS, [read for read in reads if not 60_000 < read.start < 130_000])
    write_fasta(folder / "ref.fa", CONTIGS)
    return folder


@pytest.fixture
def folder(source, tmp_path):
    return shutil.copytree(source, tmp_path / "copy")


def opened(folder, name="reads.bam"):
    return Alignments([folder / name], Reference(folder / "ref.fa"))


def fetch(alignments, contig, start, end, slab_bytes=1 << 20):
    keep = read_filter((start, end), EVERYTHING)
    (strands,) = alignments.strands(EVERYTHING).values()
    slabs = alignments.slabs(contig, start, end, slab_bytes)
    rows = [view_reads(CPU, slab, keep, [(len(slab.records), strands)])[0].rows for slab in slabs]
    found = [row for some in rows for row in some[["start", "end", "flag", "length"]].tolist()]
    return [(start, end, flag & ~IS_COUNTED, length) for start, end, flag, length in found]


def recompress(path, data, block_size, level=1):
    """Blocks that end anywhere, so that records span them."""
    text = np.frombuffer(data, np.uint8)
    blocks = [bgzf.compress(text[at : at + block_size], level)[0].tobytes() for at in range(0, len(text), block_size)]
    path.write_bytes(b"".join(blocks) + bgzf.EOF_BLOCK)


@pytest.mark.parametrize("form", ["bai", "csi", "coarse csi", "spanning", "cram"])
@pytest.mark.slow
def test_any_range_gives_the_reads_that_pysam_fetches(source, folder, form):
    bam = folder / "reads.bam"
    (folder / "reads.bam.bai").unlink()
    if form == "spanning":
        recompress(bam, gzip.decompress(bam.read_bytes()), 1001)
    if form == "cram":
        pysam.view("-C", "-T", str(folder / "ref.fa"), "-o", str(folder / "reads.cram"), str(bam), catch_stdout=False)
    name = "reads.cram" if form == "cram" else "reads.bam"
    pysam.index(*{"csi": ["-c", "-m", "12"], "coarse csi": ["-c", "-m", "16"]}.get(form, []), str(folder / name))

    alignments, rng = opened(folder, name), np.random.default_rng(0)
    ranges = [("chr1", start, start + size) for start, size in rng.integers(1, [199_000, 40_000], (25, 2)).tolist()]
    with pysam.AlignmentFile(source / "reads.bam") as file:
        for contig, start, end in [*ranges, ("chr1", 0, 200_000), ("empty", 0, 400), ("HLA-A*01:01", 0, 3000)]:
            expected = [
                (r.reference_start, r.reference_end, r.flag, r.query_length) for r in file.fetch(contig, start, end)
            ]
            assert fetch(alignments, contig, start, end, slab_bytes=int(rng.choice([5000, 1 << 20]))) == expected


def test_a_crams_records_are_written_as_htslib_writes_them_even_with_too_long_a_cigar_for_bam(folder):
    bases = CONTIGS["chr1"][:70_000]
    long = Read("long", 0, 0, "".join(base + "A" for base in bases)[:-1], "1M1I" * 69_999 + "1M", tags=[("XA", 5)])
    bam = write_bam(folder / "a.bam", CONTIGS, [long, *random_reads(bases, 300, 5)])
    options = ["-T", str(folder / "ref.fa"), "--write-index", "-o"]
    pysam.view("-C", *options, str(folder / "a.cram"), str(bam), catch_stdout=False)
    pysam.view("-b", *options, str(folder / "b.bam"), str(folder / "a.cram"), catch_stdout=False)
    ours, theirs = (
        [bytes(data[at[0] :]) for data, at in file.slabs(0, 0, 200_000, size, Tags.AS_SAM) if len(at)]
        for name, size in (("a.cram", 5000), ("b.bam", 1 << 24))
        for file, _ in opened(folder, name).opened
    )
    assert len(ours) > 5
    assert b"".join(ours) == b"".join(theirs)
    assert b"CGBI" in theirs[0]


def test_windows_cover_each_target_once_and_shards_keep_their_order(source, windows_of_a_tile):
    alignments = opened(source)
    regions = Regions({"chr1": [(5, 10), (11, 16_384), (40_000, 55_000), (150_000, 200_000)]})
    windows = plan_windows(alignments, regions)
    owned = np.concatenate([np.arange(w.start, w.end)[w.reaches(np.arange(w.start, w.end))] for w in windows])
    assert owned.tolist() == [at for start, end in regions["chr1"] for at in range(start, end)]
    for count in (1, 3, 50):
        shards = deal_shards(windows, count)
        assert len(shards) == count
        assert [window.start for shard in shards for window in shard] == [window.start for window in windows]
    assert all(deal_shards(windows, 3))


def flip_a_byte(folder):
    data = bytearray((folder / "reads.bam").read_bytes())
    data[len(data) // 3] ^= 1
    (folder / "reads.bam").write_bytes(data)


def cut(folder, tail=b""):
    data = (folder / "reads.bam").read_bytes()
    (folder / "reads.bam").write_bytes(data[: len(data) // 2] + tail)


def index_of_fewer_reads(folder):
    pysam.view("-b", "-o", str(folder / "part.bam"), "--no-PG", str(folder / "reads.bam"), "chr1", catch_stdout=False)
    pysam.index(str(folder / "part.bam"), str(folder / "reads.bam.bai"))


def sort_by_name(folder):
    pysam.sort("-n", "-o", str(folder / "reads.bam"), str(shutil.copy(folder / "reads.bam", folder / "old.bam")))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "reads.bam.bai").unlink(), "has no index"),
        (lambda folder: (folder / "reads.bam.bai").write_bytes(b"BAI\1\3\0\0\0\7"), "index is damaged"),
        (lambda folder: (folder / "reads.bam").write_text("@HD\tVN:1.6\n@SQ\tSN:chr1\tLN:5\n"), "not a BAM or CRAM"),
        (lambda folder: (folder / "reads.bam").write_bytes(b""), "not a BAM or CRAM"),
        (cut, "truncated"),
        (lambda folder: cut(folder, bgzf.EOF_BLOCK), "truncated"),
        (flip_a_byte, "is corrupt"),
        (index_of_fewer_reads, "reads.bam.bai: .* reads.bam was changed"),
        (sort_by_name, "sorted by name"),
        (lambda folder: write_fasta(folder / "ref.fa", {"1": "ACGT"}), r"\(chr1, HLA-A\*01:01\).*\(1\)"),
        (lambda folder: write_fasta(folder / "ref.fa", {"chr1": "ACGT"}), "200,000 bases, but 4"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(TapwoodError, match=message):
        fetch(opened(folder), "chr1", 0, 200_000)


def test_a_cram_that_is_cut_or_of_another_reference_is_refused(folder):
    cram = folder / "reads.cram"
    pysam.view("-C", "-T", str(folder / "ref.fa"), "-o", str(cram), str(folder / "reads.bam"), catch_stdout=False)
    pysam.index(str(cram))
    write_fasta(folder / "ref.fa", CONTIGS | {"chr1": random_bases(200_000, 9)})
    with pytest.raises(TapwoodError, match="not written against"):
        fetch(opened(folder, "reads.cram"), "chr1", 0, 200_000)
    cram.write_bytes(cram.read_bytes()[:-500])
    with pytest.raises(TapwoodError, match="truncated"):
        opened(folder, "reads.cram")


def test_a_record_whose_cigar_and_sequence_disagree_is_refused(folder):
    bam = folder / "reads.bam"
    data = bytearray(gzip.decompress(bam.read_bytes()))
    recompress(bam, data, 1 << 15, level=0)  # stored blocks keep their sizes, so the index stays valid
    pysam.index(str(bam))
    cigar = data.index(b"\0", data.index(b"chr1.1.")) + 1
    data[cigar : cigar + 4] = struct.pack("<I", 5000 << 4)
    recompress(bam, data, 1 << 15, level=0)
    with pytest.raises(TapwoodError, match="impossible length"):
        fetch(opened(folder), "chr1", 0, 200_000)


def test_blocks_that_we_write_are_gzip_and_blocks_of_bgzip_inflate(tmp_path):
    if not shutil.which("bgzip"):
        pytest.skip("bgzip is not installed")
    text = np.random.default_rng(0).integers(0, 256, 200_000, dtype=np.uint8)
    assert gzip.decompress(bgzf.compress(text, 1)[0].tobytes()) == text.tobytes()
    theirs = subprocess.run(["bgzip"], input=text.tobytes(), capture_output=True, check=True).stdout
    data, out = np.frombuffer(bytearray(theirs), np.uint8), np.empty_like(text)
    bgzf.inflate(data, bgzf.find_blocks(data), out)
    assert np.array_equal(out, text)


@pytest.mark.parametrize(("threads", "sizes"), [(1, [2, 1, 1]), (4, [3, 1]), (16, [1, 1, 1, 1])])
def test_more_threads_read_through_larger_gaps_unless_that_leaves_some_idle(threads, sizes):
    volumes = np.array([1, 100, 1, 300, 1, 9000, 20]) * 1000
    alignments = types.SimpleNamespace(volumes={"c": volumes}, text_ratio=3)
    own = [100_000, 100_000, 100_000, 3_000_000] if threads < 16 else [100_000] * 4
    windows = [Window("c", 2 * n * TILE, (2 * n + 1) * TILE, np.zeros((0, 2)), some) for n, some in enumerate(own)]
    assert list(map(len, cpu_groups(alignments, windows, threads))) == sizes
