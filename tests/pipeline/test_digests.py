import gzip
import os

import pytest

from tapwood.pipeline import digests
from tapwood.pipeline.digests import Digests, digest_of
from tapwood.pipeline.journal import Journal


def write_sparse(path, size, bytes_at):
    with path.open("wb") as file:
        file.truncate(size)
        for offset, data in bytes_at.items():
            os.pwrite(file.fileno(), data, offset)
    return path


@pytest.mark.parametrize("start", [gzip.compress(b"BAM\x01", mtime=0), b"CRAM\x03", b"@read"])
def test_100_gb_of_reads_are_told_apart_by_a_few_megabytes(tmp_path, monkeypatch, start):
    size, read, pread = 100 * 10**9, [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, count, offset: read.append(count) or pread(file, count, offset))
    monkeypatch.delattr(digests.hashlib, "file_digest")
    contents = [{}, {}, {1000: b"x"}, {size // 3: b"x"}, {size - 1: b"x"}]
    found = [digest_of(write_sparse(tmp_path / "reads", size, {0: start} | more)) for more in contents]
    assert found[0] == found[1]
    assert len(set(found)) == 4
    assert sum(read) / len(contents) < 5e6


def test_one_masked_base_changes_a_large_fasta(tmp_path):
    found = [
        digest_of(write_sparse(tmp_path / "ref.fa", 70 << 20, {0: b">chr1\n", 500_000: base})) for base in (b"A", b"N")
    ]
    assert found[0] != found[1]


def test_a_file_is_read_again_only_once_it_may_have_changed(tmp_path, monkeypatch):
    path, read = tmp_path / "a.bed", []
    monkeypatch.setattr(digests, "digest_of", lambda path, _: read.append(path) or digest_of(path))
    path.write_text("one")
    before, first = path.stat(), Digests(tmp_path / "known").of(str(path))
    assert (Digests(tmp_path / "known").of(str(path)), len(read)) == (first, 1)
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of a file system ticks slowly
        path.write_text("two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Digests(tmp_path / "known").of(str(path)) != first


def test_a_journal_loses_only_the_line_that_was_cut_short(tmp_path):
    path = tmp_path / "journal"
    Journal(path).update({"a": 1, "b": 1})
    Journal(path).update({"a": 2})
    os.truncate(path, path.stat().st_size - 1)
    Journal(path).update({"b": 3})
    assert [Journal(path).get(name) for name in "abc"] == [1, 3, None]
