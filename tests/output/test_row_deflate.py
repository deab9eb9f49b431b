import gzip

import numpy as np
import pytest

from tapwood.hts import bgzf
from tapwood.hts.row_deflate import compress_rows


def deflated(rows):
    text = b"".join(rows)
    data, starts = compress_rows(np.frombuffer(bytearray(text), np.uint8), np.cumsum([0, *map(len, rows)]))
    assert gzip.decompress(data.tobytes()) == text
    assert bgzf.find_blocks(data).compressed.tolist() == starts.tolist()
    return len(data)


@pytest.mark.parametrize("seed", range(30))
def test_zlib_reads_back_rows_of_any_bytes_and_lengths(seed):
    rng, rows = np.random.default_rng(seed), []
    letters = np.frombuffer([b"0", b"0123456789\t", bytes(range(256))][seed % 3], np.uint8)
    row = rng.choice(letters, 70_000)
    while sum(map(len, rows)) < 150_000:
        changes = rng.integers(400, size=rng.choice([0, 3, 300]))
        row[changes] = rng.choice(letters, len(changes))
        rows += [row[: int(np.exp(rng.uniform(-1, [6, 11][seed % 2])))].tobytes()] * int(rng.integers(1, 4))
    assert deflated(rows) < 1.001 * sum(map(len, rows))


@pytest.mark.parametrize("length", [0, 1, 5, 257, 258, 259, 32_768, 32_769, bgzf.BLOCK_TEXT])
def test_equal_rows_at_the_limits_of_a_match(length):
    assert deflated([b"7" * length] * 3) <= 2 * length + 200


def test_a_table_shrinks():
    rows = [
        f"chr1\t{at}\t{at + 300}\tMACHINE:7:FLOWCELL:{at * 7919 % 99_991}\n".encode() for at in range(10**6, 1_010_000)
    ]
    assert deflated(rows) < 0.4 * sum(map(len, rows))
