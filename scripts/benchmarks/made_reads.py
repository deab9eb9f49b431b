"""Draw a directional library of 2x150 pairs from a reference, quickly, as two ordinary gzipped FASTQ files.

The sample is diploid, with SNVs and indels at human rates. Qualities are binned as a NovaSeq's, and errors follow them.
A name ends in `serial:high:low`, where the last two give the fragment's start in the contigs laid end to end, to within
a few indels. Each file is one gzip member, whose deflate blocks are made on many threads, as pigz makes them.
"""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from isal import isal_zlib

from tapwood.chemistry.rates import Rates
from tapwood.genome.bases import LETTERS, C, G, N, T, encode
from tapwood.genome.reference import Reference
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import ordered_map
from tapwood.simulate.draws import mix, root_key, uniform

READ_LENGTH = 150
LONGEST_INSERT = 800
_INSERT, _INSERT_SD, _SHORTEST_INSERT = 350, 80, 50
_SHORT_SHARE = 0.015
"""The share of inserts that are drawn evenly below the read length, and so run into the adapters."""
_DUPLICATE_SHARE = 0.085
"""The share of pairs that read another pair's molecule, which makes about 8% of them duplicates."""
_VARIANT_STEP, _INDEL_SHARE = 700, 0.13
"""The mean bases between two variants, and the share of them that are indels."""
_STRETCH = 1 << 15
"""A haplotype is back at the reference's coordinates after this many bases, by means of one more indel."""
_BETA, _ISLAND_BETA, _ISLAND_CPGS = 0.8, 0.05, 0.05
"""A fragment with `_ISLAND_CPGS` CpGs a base is from an island."""
_GOOD, _FAIR, _POOR = b"F:,"
_GOOD_ERRORS, _FAIR_ERRORS, _POOR_ERRORS = 0.0002, 0.003, 0.08
_DIP_RATES = 0.03, 0.04
"""The mean share of bases that are not of the best quality, in read 1 and read 2. It varies widely between reads."""
_POOR_SHARE = 0.35
"""The share of those that are poor."""
_ADAPTERS = np.stack(
    [
        encode(adapter.ljust(READ_LENGTH, "G"))
        for adapter in (
            "AGATCGGAAGAGCACACGTCTGAACTCCAGTCACCCGCGGTTATCTCGTATGCCGTCTTCTGCTTGAAAA",
            "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGTAGCGCTAGGTGTAGATCTCGGTGGTCGCCGTATCATTAAAA",
        )
    ]
)
_LETTERS = np.frombuffer(LETTERS.encode(), np.uint8)
_RUN = np.frombuffer(b"@A00123:45:HTAPSDSXY:1", np.uint8)
_COMMENTS = np.stack([np.frombuffer(b" %d:N:0:CCGCGGTT+CTAGCGCT\n" % mate, np.uint8) for mate in (1, 2)])
_LOW = 100_000
"""A name's last field is the fragment's start modulo this."""
_RECORD_ROOM = 2 * READ_LENGTH + 100
_BATCH = 8_192
_GZIP_HEADER, _LAST_BLOCK = b"\x1f\x8b\x08\0\0\0\0\0\0\x03", b"\x03\0"
_KEY = root_key(1, "made reads")
_IS_DUPLICATE, _ORIGINAL, _IS_SHORT, _RADIUS, _ANGLE, _HAPLOTYPE, _STRAND = range(7)
_PLACES, _CYTOSINES = 1_000, 1_000_000
"""These counters, and those above, name a molecule's draws."""

_compiled = numba.njit(nogil=True, cache=True, error_model="numpy")


class _Deflated(NamedTuple):
    blocks: bytes
    crc: int
    size: int


def true_start(name: str) -> int:
    """Where a pair's fragment starts, in the contigs laid end to end."""
    *_, high, low = name.split(":")
    return int(high) * _LOW + int(low)


def write_reads(
    reference: Reference, span: int, pairs: int, rates: Rates, fastqs: Sequence[Path], threads: int
) -> float:
    """Write pairs from the reference's first `span` bases, in no order. Return the ratio of compression."""
    haplotypes = _haplotypes(reference, span, threads)

    def batch(first: int) -> list[_Deflated]:
        texts = np.empty((2, _BATCH * _RECORD_ROOM), np.uint8)
        size = _write_batch(haplotypes, first, min(first + _BATCH, pairs), pairs, rates, texts)
        return [_deflated(text[:size].data) for text in texts]

    with (
        whole_file(fastqs[0]) as first_path,
        whole_file(fastqs[1]) as second_path,
        first_path.open("wb") as first_file,
        second_path.open("wb") as second_file,
    ):
        files, crcs, size = (first_file, second_file), [0, 0], 0
        for file in files:
            file.write(_GZIP_HEADER)
        for parts in ordered_map(batch, range(0, pairs, _BATCH), threads):
            size += parts[0].size
            for mate, part in enumerate(parts):
                files[mate].write(part.blocks)
                crcs[mate] = isal_zlib.crc32_combine(crcs[mate], part.crc, part.size)
        for file, crc in zip(files, crcs, strict=True):
            file.write(_LAST_BLOCK + struct.pack("<II", crc, size % 2**32))
        return 2 * size / sum(file.tell() for file in files)


def _deflated(text: memoryview) -> _Deflated:
    deflater = isal_zlib.compressobj(2, wbits=-isal_zlib.MAX_WBITS)
    return _Deflated(deflater.compress(text) + deflater.flush(isal_zlib.Z_SYNC_FLUSH), isal_zlib.crc32(text), len(text))


def _haplotypes(reference: Reference, span: int, threads: int) -> np.ndarray:
    """Both haplotypes of the first bases, with the shape (2, bases). An N at each contig's end stops fragments."""
    haplotypes, pieces, offset = np.empty((2, min(span, sum(reference.lengths.values()))), np.uint8), [], 0
    for contig, length in reference.lengths.items():
        length, step = min(length, haplotypes.shape[1] - offset), 128 * _STRETCH
        pieces += [(contig, start, min(start + step, length), offset) for start in range(0, length, step)]
        offset += length

    def vary(piece: tuple[str, int, int, int]) -> None:
        contig, start, end, offset = piece
        bases = reference.fetch(contig, start, end + _STRETCH)
        for number, haplotype in enumerate(haplotypes):
            _vary(bases, (offset + start) // _STRETCH, number, haplotype[offset + start : offset + end])
        if end == reference.lengths[contig]:
            haplotypes[:, offset + end - 1] = N

    list(ordered_map(vary, pieces, threads))
    return haplotypes


@_compiled
def _vary(bases: np.ndarray, seed: int, haplotype: int, out: np.ndarray) -> None:
    """Both haplotypes draw the same variants. Each has a third of them alone, and they share a third."""
    for start in range(0, len(out), _STRETCH):
        np.random.seed(seed + start // _STRETCH)
        read, done, end, site = start, start, min(start + _STRETCH, len(out)), start
        while done < end:
            site += 1 + int(np.random.exponential(_VARIANT_STEP))
            while read < site and done < end:
                out[done], read, done = bases[read], read + 1, done + 1
            carriers, kind, draw = np.random.randint(0, 3), np.random.random(), np.random.random()
            if done == end or carriers == 1 - haplotype or read != site or bases[read] == N:
                continue
            length = min(int(draw**-0.8), 40)
            if kind > _INDEL_SHARE:
                out[done] = bases[read] ^ (2 if draw < 2 / 3 else 1 if draw < 5 / 6 else 3)
                read, done = read + 1, done + 1
            else:  # An insertion repeats the bases before it, as most real ones do.
                read = read + length if kind < _INDEL_SHARE / 2 else max(read - length, 0)


@_compiled
def _write_batch(haplotypes: np.ndarray, first: int, last: int, pairs: int, rates: Rates, texts: np.ndarray) -> int:
    """Write the text of some pairs to the two rows of `texts`, and return how long each is."""
    np.random.seed(first // _BATCH)
    molecule, read, size = np.empty(LONGEST_INSERT, np.uint8), np.empty(READ_LENGTH, np.uint8), 0
    for serial in range(first, last):
        key = mix(_KEY, serial)
        if uniform(key, _IS_DUPLICATE) < _DUPLICATE_SHARE:
            key = mix(_KEY, int(uniform(key, _ORIGINAL) * pairs))
        length = _insert_size(key)
        start = _cut(haplotypes[int(2 * uniform(key, _HAPLOTYPE))], key, molecule[:length])
        _convert(key, rates, molecule[:length])
        begin = size
        for mate in range(2):
            for at in range(min(length, READ_LENGTH)):
                read[at] = T - molecule[length - 1 - at] if mate else molecule[at]
            for at in range(length, READ_LENGTH):
                read[at] = _ADAPTERS[mate, at - length]
            size = _put(_RUN, texts[mate], begin)
            for number in (serial, start // _LOW, start % _LOW):
                size = _put_field(number, texts[mate], size)
            size = _put_read(read, _DIP_RATES[mate], texts[mate], _put(_COMMENTS[mate], texts[mate], size))
    return size


@_compiled
def _insert_size(key: np.uint64) -> int:
    if uniform(key, _IS_SHORT) < _SHORT_SHARE:
        return _SHORTEST_INSERT + int(uniform(key, _RADIUS) * (READ_LENGTH - _SHORTEST_INSERT))
    normal = np.sqrt(-2 * np.log(uniform(key, _RADIUS))) * np.cos(2 * np.pi * uniform(key, _ANGLE))
    return min(max(int(_INSERT + _INSERT_SD * normal), _SHORTEST_INSERT), LONGEST_INSERT)


@_compiled
def _cut(haplotype: np.ndarray, key: np.uint64, molecule: np.ndarray) -> int:
    """Fill a molecule from either strand of a place that has no N, and return where that starts."""
    length, tries, is_bottom = len(molecule), 0, uniform(key, _STRAND) < 0.5
    while True:
        start = int(uniform(key, _PLACES + tries) * (len(haplotype) - length))
        bases, seen = haplotype[start : start + length], 0
        for at in range(length):
            seen |= bases[at]
            molecule[at] = T - bases[length - 1 - at] if is_bottom else bases[at]
        if seen < N:
            return start
        tries += 1


@_compiled
def _convert(key: np.uint64, rates: Rates, molecule: np.ndarray) -> None:
    """Turn cytosines to T at a chemistry's rates. Only those of CpGs are methylated."""
    cpgs = 0
    for at in range(len(molecule) - 1):
        cpgs += (molecule[at] == C) & (molecule[at + 1] == G)
    beta = _ISLAND_BETA if cpgs >= _ISLAND_CPGS * len(molecule) else _BETA
    at_cpgs = beta * rates.conversion + (1 - beta) * rates.background
    for at in range(len(molecule)):
        if molecule[at] == C:
            is_cpg = at + 1 < len(molecule) and molecule[at + 1] == G
            if uniform(key, _CYTOSINES + at) < (at_cpgs if is_cpg else rates.background):
                molecule[at] = T


@_compiled
def _put(word: np.ndarray, text: np.ndarray, size: int) -> int:
    for at in range(len(word)):
        text[size + at] = word[at]
    return size + len(word)


@_compiled
def _put_field(number: int, text: np.ndarray, size: int) -> int:
    """Append a colon and a number."""
    digits, limit = 1, 10
    while number >= limit:
        digits, limit = digits + 1, limit * 10
    text[size] = ord(":")
    for at in range(size + digits, size, -1):
        text[at], number = ord("0") + number % 10, number // 10
    return size + digits + 1


@_compiled
def _put_read(read: np.ndarray, mean_dip_rate: float, text: np.ndarray, size: int) -> int:
    """Append the three lines after a name, with the errors of sequencing."""
    letters, qualities = text[size:], text[size + READ_LENGTH + 3 :]
    for at in range(READ_LENGTH):
        qualities[at] = _GOOD
    step = 1 / min(np.random.exponential(mean_dip_rate) + 1e-6, 0.6)
    at = int(np.random.exponential(step))
    while at < READ_LENGTH:
        is_poor = np.random.random() < _POOR_SHARE
        qualities[at] = _POOR if is_poor else _FAIR
        if np.random.random() < (_POOR_ERRORS if is_poor else _FAIR_ERRORS):
            read[at] ^= np.random.randint(1, 4)
        at += 1 + int(np.random.exponential(step))
    if np.random.random() < _GOOD_ERRORS * READ_LENGTH:
        read[np.random.randint(0, READ_LENGTH)] ^= np.random.randint(1, 4)
    for at in range(READ_LENGTH):
        letters[at] = _LETTERS[read[at]]
    letters[READ_LENGTH] = letters[READ_LENGTH + 2] = qualities[READ_LENGTH] = ord("\n")
    letters[READ_LENGTH + 1] = ord("+")
    return size + 2 * READ_LENGTH + 4
