"""Copy raw BAM records with their bases converted, and without the tags that this makes stale."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import context_of, is_cpg, onward
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.genome.bases import A, C, G, N, T, encode
from tapwood.hts.bgzf import read_i32, read_u16, read_u32, write_little_endian
from tapwood.reads import records as bam
from tapwood.runtime.jit import kernel, shared
from tapwood.simulate.draws import mix, uniform
from tapwood.simulate.methylome import site_beta

_TRUSTED_QUALITY = 15
"""Below this base quality, a base that differs from the reference is likelier an error than a variant."""
_RANK_BITS = 10
"""The low bits of a site, which hold a base's rank in an insertion. See `Unpacked.sites`."""
_ADAPTER = encode("AGATCGGAAGAGC")
"""The bases with which Illumina's adapters of both reads begin."""
_ADAPTER_OVERRUN = 4
"""The most bases by which an alignment is taken to have run into an adapter by chance."""
_BASES_PER_ADAPTER_ERROR = 6
"""A clip may differ from the adapter once in this many bases."""
_TWIN_REACH = 3
"""The bases on each side that are compared, to tell whether two mates' bases are one base of the molecule."""
_CODES = np.full(16, N, np.int64)
"""The base code for each of BAM's four-bit codes, with N for the ambiguous ones."""
_CODES[[1 << base for base in (A, C, G, T)]] = A, C, G, T
_MD = int.from_bytes(b"MD", "little")
"""The name of the `MD` tag, as the integer that its two bytes read as."""
_NM = int.from_bytes(b"NM", "little")
"""The name of the `NM` tag, in the same form."""
_WRONG_STRAND, _ESCAPE = range(2)
"""The counters of the draws that hold for a whole fragment."""


class ConversionMap(NamedTuple):
    """The reference under some records, from position `origin` on, and the chance that a C is converted there."""

    origin: int
    bases: np.ndarray
    cpg_chance: np.ndarray
    """The chance of conversion in a CpG whose C is at each position."""
    context_betas: np.ndarray
    """The mean β of each context outside CpGs. A site's own β is drawn with `site_spread` and `site_key`."""
    site_spread: float
    site_key: np.uint64
    bare_chance: float
    """The chance that an unmethylated C reads as T."""
    methylated_chance: float
    """The chance that a methylated C reads as T."""
    wrong_strand: float
    """The share of fragments that are converted as if they came from the other strand."""
    escaped: float
    """The share of fragments that escape conversion whole."""


class RecordBatch(NamedTuple):
    """Raw records with their offsets, and for each the hash of its name and the index of its mate, or -1."""

    data: np.ndarray
    offsets: np.ndarray
    names: np.ndarray
    mates: np.ndarray


class Unpacked(NamedTuple):
    """Scratch space for one read, with an entry for each base."""

    bases: np.ndarray
    qualities: np.ndarray
    sites: np.ndarray
    """Each base's position shifted left by `_RANK_BITS`, plus its rank if it is inserted.

    Soft-clipped bases continue the alignment without gaps.
    """
    clipped: np.ndarray


@kernel
def hash_names(data: np.ndarray, offsets: np.ndarray, key: np.uint64, names: np.ndarray) -> None:
    """Write to `names` a hash of each record's name, which its mate shares."""
    for index in range(len(names)):
        names[index] = key
        for at in range(offsets[index] + bam.NAME, bam.fragment_name_end(data, offsets[index])):
            names[index] = mix(names[index], data[at])
        names[index] = mix(names[index], 0)


@kernel
def convert_records(
    records: RecordBatch,
    first: int,
    last: int,
    conversion: ConversionMap,
    own: Unpacked,
    mate: Unpacked,
    out: np.ndarray,
) -> int:
    """Write the records from `first` up to `last` to `out`, converted, and return the number of bytes.

    `own` and `mate` are scratch space.
    """
    at = 0
    for index in range(first, last):
        record, other = records.offsets[index], records.mates[index]
        size = _copy_without_stale_tags(records.data, record, out[at:])
        lengths = (
            _unpack(records.data, record, own),
            _unpack(records.data, records.offsets[other], mate) if other >= 0 else 0,
        )
        flag, packed = read_u16(records.data, record + bam.FLAG), at + bam.seq_start(records.data, record) - record
        _convert(own, mate, lengths, flag, records.names[index], conversion, out[packed:])
        at += size
    return at


@shared
def _copy_without_stale_tags(data: np.ndarray, record: int, out: np.ndarray) -> int:
    """Copy a record to `out` without its `MD` and `NM` tags, and return its new size in bytes."""
    end = bam.record_end(data, record)
    start, stop = record, bam.tags_start(data, record)  # The first part to copy is all but the tags.
    size = 0
    while start < end:
        if start == record or stop - start < 3 or read_u16(data, start) not in (_MD, _NM):
            for i in range(stop - start):
                out[size + i] = data[start + i]
            size += stop - start
        start, stop = stop, min(bam.tag_end(data, stop, end), end) if stop + 3 <= end else end
    write_little_endian(out, 0, size - bam.SIZE_FIELD, bam.SIZE_FIELD)
    return size


@shared
def _unpack(data: np.ndarray, record: int, read: Unpacked) -> int:
    """Fill `read` from a record, with any adapter turned into Ns, and return the read's length."""
    length, packed = read_u32(data, record + bam.SEQ_LENGTH), bam.seq_start(data, record)
    position = read_i32(data, record + bam.POSITION)
    for i in range(length):
        read.bases[i] = _CODES[bam.base_code(data, packed, i)]
        read.qualities[i] = data[packed + (length + 1) // 2 + i]
        read.sites[i], read.clipped[i] = position + i << _RANK_BITS, True
    operations = 0 if read_u16(data, record + bam.FLAG) & bam.UNMAPPED else read_u16(data, record + bam.CIGAR_LENGTH)
    i = 0
    for index in range(operations):
        kind, size = bam.cigar_operation(data, packed - 4 * operations, index)
        start = position - size if kind == bam.SOFT_CLIP and i == 0 else position
        for offset in range(min(bam.read_step(kind, size), length - i)):
            inserted = (position - 1 << _RANK_BITS) + offset + 1
            read.sites[i] = inserted if kind == bam.INSERTION else start + offset << _RANK_BITS
            read.clipped[i] = kind == bam.SOFT_CLIP
            i += 1
        position += bam.reference_step(kind, size)
    if operations:
        _hide_adapter(read, length, read_u16(data, record + bam.FLAG) & bam.REVERSE != 0)
    return length


@shared
def _hide_adapter(read: Unpacked, length: int, reverse: bool) -> None:
    """Turn the clip at a read's 3' end into Ns if it is an adapter. Any other clip is the sample's own sequence."""
    last, step = (0, -1) if reverse else (length - 1, 1)
    clip = 0
    while clip < length and read.clipped[last - step * clip]:
        clip += 1
    for size in range(clip, min(clip + _ADAPTER_OVERRUN, length) + 1 if clip else 0):
        compared, errors = min(size, len(_ADAPTER)), 0
        for offset in range(compared):
            base = read.bases[last - step * (size - 1 - offset)]
            errors += (T - base if reverse else base) != _ADAPTER[offset]
        if errors <= compared // _BASES_PER_ADAPTER_ERROR:
            for offset in range(clip):
                read.bases[last - step * offset] = N
            return


@shared
def _in_step(own: Unpacked, mate: Unpacked, lengths: tuple[int, int], i: int, j: int) -> bool:
    """Tell whether base i of a read and base j of its mate are one base of the molecule.

    An indel that the aligner missed puts two different ones at one position, so the bases around them must differ at
    most once.
    """
    differences = 0
    for offset in range(-min(i, j, _TWIN_REACH), min(lengths[0] - i, lengths[1] - j, _TWIN_REACH + 1)):
        one, other = own.bases[i + offset], mate.bases[j + offset]
        trusted = min(own.qualities[i + offset], mate.qualities[j + offset]) >= _TRUSTED_QUALITY
        differences += trusted and one != other and N not in (one, other)
    return differences < 2


@shared
def _site(read: Unpacked, length: int, i: int, step: int) -> int:
    """Return the site of the base that lies `step` from base i: across any gap, or straight on past the read's end."""
    return read.sites[i + step] if 0 <= i + step < length else read.sites[i] + step * (1 << _RANK_BITS)


@shared
def _place(conversion: ConversionMap, site: int) -> int:
    """Return the index of a site in the map's bases, clamped to their ends."""
    return min(max((site >> _RANK_BITS) - conversion.origin, 0), len(conversion.bases) - 1)


@shared
def _evidence(read: Unpacked, length: int, i: int, step: int) -> tuple[int, int]:
    """Return the quality and the base that lie `step` from base i, or -1 and N if there is no such base or i is -1."""
    if i < 0 or not 0 <= i + step < length or read.bases[i + step] == N:
        return -1, N
    return read.qualities[i + step], read.bases[i + step]


@shared
def _fragment_base(own: tuple[int, int], mate: tuple[int, int], reference: int) -> int:
    """Return the better of the mates' bases, or the reference's if neither is to be trusted.

    Each mate gives a quality and a base. Both mates get one answer, even where their qualities tie.
    """
    quality, base = own if own[0] > mate[0] or (own[0] == mate[0] and own[1] > mate[1]) else mate
    return reference if quality < _TRUSTED_QUALITY and reference != N else base


@shared
def _convert(
    own: Unpacked, mate: Unpacked, lengths: tuple[int, int], flag: int, name: np.uint64, conversion: ConversionMap,
    packed: np.ndarray,
) -> None:  # fmt: skip
    """Convert a read's cytosines in its `packed` bases, each with the chance that its context in the fragment gives."""
    if uniform(mix(name, 0), _ESCAPE) < conversion.escaped:
        return
    top = (flag & bam.REVERSE == 0) == (flag & bam.READ2 == 0)
    strand = OT if top != (uniform(mix(name, 0), _WRONG_STRAND) < conversion.wrong_strand) else OB
    cytosine, thymine, step = unconverted_base(strand), converted_base(strand), onward(strand)
    j = 0
    for i in range(lengths[0]):
        if own.bases[i] != cytosine:
            continue
        site = own.sites[i]
        while j < lengths[1] and mate.sites[j] < site:
            j += 1
        twin = j if j < lengths[1] and mate.sites[j] == site and _in_step(own, mate, lengths, i, j) else -1
        base = first = second = N
        for offset in (2 * step, step, 0):
            beside = _site(own, lengths[0], i, offset)
            aligned = not own.clipped[i] and beside % (1 << _RANK_BITS) == 0
            known = conversion.bases[_place(conversion, beside)] if aligned else N
            evidence = _evidence(own, lengths[0], i, offset), _evidence(mate, lengths[1], twin, offset)
            second, first, base = first, base, _fragment_base(evidence[0], evidence[1], known)
        if is_cpg(strand, first):
            chance = conversion.cpg_chance[_place(conversion, _site(own, lengths[0], i, min(step, 0)))]
        else:
            mean = conversion.context_betas[context_of(strand, first, A if second == N else second)]
            beta = site_beta(mean, conversion.site_spread, uniform(conversion.site_key, site))
            chance = conversion.bare_chance + beta * (conversion.methylated_chance - conversion.bare_chance)
        if base == cytosine and uniform(name, site) < chance:
            packed[i // 2] ^= (1 << cytosine | 1 << thymine) << 4 * (1 - i % 2)
