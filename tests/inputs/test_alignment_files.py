"""The forms in which one sample's reads come, sound and damaged."""

import gzip
import http.server
import shutil
import threading

import pysam
import pytest
from builders import molecules, random_bases, write_bam, write_fasta
from input_files import called, refusal, write_cram

from tapwood.hts import bgzf
from tapwood.simulate.bam import deflate


def test_read_groups_and_files_whose_contigs_differ_in_order_give_the_calls_of_one_file(sample, tmp_path):
    def half(remainder):
        def keep(read):
            read.set_tag("RG", f"lane{read.reference_start % 2}")
            return read if read.reference_start % 3 % 2 == remainder else None

        return keep

    groups = {"RG": [{"ID": f"lane{lane}", "SM": "patient"} for lane in range(2)]}
    first = sample.rewritten(tmp_path / "a.bam", half(0), lambda old: old | groups)
    second = sample.rewritten(tmp_path / "b.bam", half(1), lambda old: old | groups | {"SQ": old["SQ"][::-1]})
    assert called(tmp_path, [second, first], sample.fasta) == sample.calls


def test_files_of_two_samples_are_refused_unless_one_name_is_given(sample, tmp_path, capfd):
    other = sample.rewritten(tmp_path / "a.bam", lambda _: None, lambda old: old | {"RG": [{"ID": "2", "SM": "b c"}]})
    assert "(patient, b c)" in refusal(tmp_path, [sample.bam, other], sample.fasta, capfd)
    assert called(tmp_path, [sample.bam, other], sample.fasta, "--sample-name", "both") == sample.calls


def test_a_header_that_breaks_the_specification_still_gives_the_sample_name(tmp_path):
    text = "@HD\tVN:1.0\n@SQ\tSN:chr1\tLN:4\n@RG\tID:a\tSM:001\tfree text\n@PG\tID:a\tCL:bwa\t-R\t@RG\tSM:other\n"
    fields = [b"BAM\1", len(text).to_bytes(4, "little"), text.encode(), b"\1\0\0\0\5\0\0\0chr1\0\4\0\0\0"]
    (tmp_path / "a.bam").write_bytes(deflate(b"".join(fields)) + bgzf.EOF_BLOCK)
    (tmp_path / "a.bai").write_bytes(b"BAI\1\1" + bytes(11))
    assert called(tmp_path, [tmp_path / "a.bam"], write_fasta(tmp_path / "a.fa", {"chr1": "ACGT"})) == ([], [])
    assert gzip.decompress((tmp_path / "calls.vcf.gz").read_bytes()).endswith(b"\t001\n")


@pytest.mark.parametrize("cram", [False, True])
@pytest.mark.parametrize("unplaced", [False, True])
def test_a_file_with_no_aligned_read_gives_empty_outputs_and_a_warning(sample, tmp_path, capfd, unplaced, cram):
    def unplace(read):
        read.flag, read.reference_id, read.reference_start, read.cigarstring = 4, -1, -1, None
        return read if unplaced else None

    bam = sample.rewritten(tmp_path / "a.bam", unplace)
    assert called(tmp_path, [write_cram(bam, sample.fasta) if cram else bam], sample.fasta) == ([], [])
    assert "used 0 reads" in capfd.readouterr().err


@pytest.mark.parametrize(
    "options", [["version=2.1"], ["version=3.1"], ["embed_ref=1"], ["no_ref=1"], ["lossy_names=1"]]
)
def test_each_kind_of_cram_gives_the_calls_of_the_bam(sample, tmp_path, options):
    cram = write_cram(shutil.copy(sample.bam, tmp_path / "a.bam"), sample.fasta, *options)
    assert called(tmp_path, [cram], sample.fasta) == sample.calls


def test_a_cram_never_fetches_the_reference_that_its_header_names(tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    contigs = {"absent": random_bases(300, 1), "chr1": random_bases(300)}
    reads = molecules(contigs["chr1"], 3) + molecules(contigs["absent"], 3, contig="absent")
    bam, whole = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "whole.fa", contigs)
    cram, part = (
        write_cram(bam, whole, "multi_seq_per_slice=1"),
        write_fasta(tmp_path / "a.fa", {"chr1": contigs["chr1"]}),
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        header = pysam.view("-H", "--no-PG", str(cram)).replace(str(whole), f"http://127.0.0.1:{server.server_port}/a")
        assert "UR:http" in header
        (tmp_path / "header.sam").write_text(header)
        pysam.reheader("-i", "-P", str(tmp_path / "header.sam"), str(cram), catch_stdout=False)
        pysam.index(str(cram))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert called(tmp_path, [cram], part) == called(tmp_path, [bam], part)
        finally:
            server.shutdown()
    assert requests == []


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def wrong_checksum(bam):
    flip(bam, -len(bgzf.EOF_BLOCK) - 8)


def cut_between_blocks(bam):
    data = bam.read_bytes()
    bam.write_bytes(data[: data.index(bgzf.EOF_BLOCK[:16], len(data) // 2)])


def unsorted(bam):
    """With two reads exchanged. Blocks that are stored keep their sizes, so the index still fits."""
    with pysam.AlignmentFile(bam) as file:
        header, reads = file.header, list(file)
    for order in (reads, [*reads[:50], reads[70], *reads[51:70], reads[50], *reads[71:]]):
        with pysam.AlignmentFile(bam, "wb0", header=header) as out:
            for read in order:
                out.write(read)
        if order is reads:
            pysam.index(str(bam))


def two_contigs_of_one_name(bam):
    bam.write_bytes(deflate(gzip.decompress(bam.read_bytes()).replace(b"demo3", b"demo2")) + bgzf.EOF_BLOCK)


def bins_exchanged(bam):
    index = bam.with_suffix(".bam.bai")
    first, second, data = (4681).to_bytes(4, "little"), (4682).to_bytes(4, "little"), index.read_bytes()
    index.write_bytes(data.replace(first, (4683).to_bytes(4, "little"), 1))
    assert second in data


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (wrong_checksum, "is corrupt"),
        (lambda bam: flip(bam, 40), "truncated or damaged"),
        (cut_between_blocks, "truncated"),
        (unsorted, "not sorted"),
        (two_contigs_of_one_name, "one contig twice"),
        (bins_exchanged, "index is damaged"),
        (lambda bam: bam.with_suffix(".bam.bai").write_bytes(b""), "index is damaged"),
        (lambda bam: bam.write_bytes(deflate(b"@r\nACGT\n+\nIIII\n") + bgzf.EOF_BLOCK), "not a BAM or CRAM"),
        (lambda bam: bam.write_bytes(gzip.compress(b"@r\nACGT\n+\nIIII\n")), "not a BAM or CRAM"),
        (lambda bam: bam.write_bytes(deflate(b"BAM\1" + bytes(8)) + bgzf.EOF_BLOCK), "of aligned reads"),
    ],
)
def test_a_damaged_bam_gives_one_line_and_no_output(sample, tmp_path, capfd, damage, words):
    bam, _ = (shutil.copy(f"{sample.bam}{suffix}", tmp_path / f"a.bam{suffix}") for suffix in ("", ".bai"))
    damage(bam)
    assert words in refusal(tmp_path, [bam], sample.fasta, capfd)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda cram, index: index.unlink(), "has no index"),
        (lambda cram, index: flip(index, 20), "index is damaged"),
        (lambda cram, index: flip(cram, cram.stat().st_size // 2), "cannot be decoded"),
        (lambda cram, index: flip(cram, 60), "truncated or damaged"),
    ],
)
def test_a_damaged_cram_gives_one_line_and_no_output(sample, tmp_path, capfd, damage, words):
    cram = write_cram(shutil.copy(sample.bam, tmp_path / "a.bam"), sample.fasta)
    damage(cram, tmp_path / "a.cram.crai")
    assert words in refusal(tmp_path, [cram], sample.fasta, capfd)
