"""What may lie around a FASTQ file's reads, and what only looks like it."""

import codecs
import gzip
from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import random_bases

from tapwood.align import fastq_files
from tapwood.align.fastq_files import BatchSize, check_records, count_mates, read_batches
from tapwood.align.heads import check_fastqs
from tapwood.hts.bgzf import EOF_BLOCK
from tapwood.runtime.errors import TapwoodError


def reads(count):
    return "".join(f"@r{n}\n{random_bases(100, n)}\n+\n{'F' * 100}\n" for n in range(count)).encode()


TEXT = reads(20)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fastq_files, "FIRST_FRAGMENTS", 10)


def read(*contents):
    """Return the text that a lane with such files gives from each, in batches of ten reads."""
    paths, texts = [Path(f"file{number}") for number in range(len(contents))], [b""] * len(contents)
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    for batch in read_batches(paths, count_mates(paths), BatchSize(0, 10), 2, lambda size: np.empty(size, np.uint8)):
        if isinstance(batch, TapwoodError):
            raise batch
        for number, text in enumerate(batch.texts):
            check_records(paths[number], text, texts[number].count(b"\n"))
            texts[number] += text.tobytes()
    return texts


def bgzf(text):
    Path("plain").write_bytes(text)
    pysam.tabix_compress("plain", "blocks", force=True)
    return Path("blocks").read_bytes()


@pytest.mark.parametrize("piece", [7, 1 << 20])
@pytest.mark.parametrize("blank", [b"\n", b"\r\n", b"\n" * 4, b"\r\n" * 9, b" \t\n ", b"\n" * 99], ids=range(6))
def test_blank_lines_at_the_end_are_left_out(blank, piece, monkeypatch):
    monkeypatch.setattr(fastq_files, "_PIECE", piece)
    for text in (TEXT, reads(13), TEXT.replace(b"\n", b"\r\n"), TEXT + b"@no_bases\n\n+\n\n", b""):
        assert read(text + blank) == [text]
        assert read(text, gzip.compress(text + blank)) == [text, text]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([TEXT + b"\n" * 4 + TEXT], "line 81 is blank"),
        ([TEXT + b"@cut\nACGT\n+\n" + b"\n" * 5], "line 84 should have a quality for each of 4 bases"),
        ([TEXT + b"@cut\n" + b"\n" * 5], "line 83 should begin with +"),
        ([TEXT[:-5] + b"\n" * 5], "line 80 should have a quality"),
        ([TEXT + bytes(99)], "line 81 should be @"),
        ([reads(1) * 3 + b"\n" * 4], "its last read has no mate"),
        ([reads(45) + b"\n" * 8, TEXT + b"\n" * 100], "with 45 reads and 20"),
        ([TEXT.replace(b"\n", b"\r")], "its lines end in CR alone"),
        ([TEXT.replace(b"\n", b" \n")], "line 4 ends in white space"),
    ],
    ids=range(9),
)
def test_white_space_hides_no_fault(contents, words):
    with pytest.raises(TapwoodError, match=words):
        read(*contents)


@pytest.mark.parametrize("compress", [gzip.compress, bgzf])
def test_zeros_after_a_gzip_file_are_left_out(compress):
    for count in (*range(12), 512, 3 << 20):
        assert read(compress(TEXT) + bytes(count)) == [TEXT], count


@pytest.mark.parametrize("zeros", [0, 512])
@pytest.mark.parametrize("compress", [gzip.compress, bgzf])
def test_a_gzip_file_that_is_cut_after_whole_reads_is_refused_with_or_without_zeros(compress, zeros):
    first, second = (compress(text).removesuffix(EOF_BLOCK) for text in (TEXT, reads(3)))
    for kept in range(1, len(second.rstrip(b"\0"))):
        with pytest.raises(TapwoodError, match="truncated"):
            read(first + second[:kept] + bytes(zeros))


def test_zeros_hide_no_lost_block_wrong_checksum_or_foreign_bytes():
    stored = gzip.compress(TEXT, 0)
    for damaged in (bgzf(TEXT).removesuffix(EOF_BLOCK), stored.replace(b"FF", b"EF", 1), stored + bytes(9) + b"junk"):
        with pytest.raises(TapwoodError, match="truncated, damaged"):
            read(damaged + bytes(512))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_byte_order_mark_changes_nothing(compress):
    assert read(compress(codecs.BOM_UTF8 + TEXT)) == [TEXT]
    (path := Path("marked")).write_bytes(compress(codecs.BOM_UTF8 + reads(1) * 2))
    assert count_mates([path]) == 2
    path.write_bytes(compress(codecs.BOM_UTF8 + b"@r/2\nA\n+\nF\n"))
    with pytest.raises(TapwoodError, match="holds read 2"):
        check_fastqs([path])
