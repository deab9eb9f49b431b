"""A plain pysam pileup, one base at a time: what the compiled parser must agree with."""

import itertools
from collections import Counter, defaultdict

import pysam

UNCONVERTED, CONVERTED = "CG", "TA"


def fragments(bam, contig, bases, min_baseq=10, masks=((0, 0, 0, 0), (0, 0, 0, 0)), swap=False, flagged=False):
    """Each fragment's strand and its {position: (base, quality, masked)}, by name, under the default read filters.

    It restores clips and places clipped reads of MAPQ 0 again, but leaves out pairs with an unmapped read.
    """
    by_name = defaultdict(list)
    with pysam.AlignmentFile(bam) as file:
        for read in file.fetch(contig):
            if (
                (read.is_proper_pair if flagged else _is_concordant(read))
                and not read.flag & 3852
                and (read.mapping_quality >= 1 or _is_soft_clipped(read))
                and read.query_sequence
            ):
                by_name[read.query_name].append(read)

    result = {}
    for name, reads in by_name.items():
        reads.sort(key=lambda read: read.is_read2)
        strand = int(reads[0].is_reverse ^ reads[0].is_read2 ^ swap)
        sure = [read for read in reads if read.mapping_quality]
        if len(sure) == 1 < len(reads):
            _unclip(sure[0], [], False, bases, strand)
            reads = [read for read in reads if read is sure[0] or _place_again(read, sure[0], bases, strand)]
        elif not sure:
            continue
        for is_3prime, read in itertools.product((False, True), reads):
            _unclip(read, [mate for mate in reads if mate is not read], is_3prime, bases, strand)
        shown, fragment_end = defaultdict(list), set()
        for read in reads:
            five, three = masks[strand][2:] if read.is_read2 else masks[strand][:2]
            fragment_end |= _five_prime_positions(read, five)
            qualities = read.query_qualities or [20] * read.query_length
            for offset, position in _pairs(read):
                base = read.query_sequence[offset].replace("=", bases[position])
                cycle = read.query_length - 1 - offset if read.is_reverse else offset
                if base in "ACGT" and qualities[offset] >= min_baseq:
                    shown[position].append((base, qualities[offset], not five <= cycle < read.query_length - three))
        merged = {}
        for position, seen in shown.items():
            base, quality, _ = max(seen, key=lambda entry: entry[1])
            masked = position in fragment_end or all(entry[2] for entry in seen if entry[0] == base)
            merged[position] = base, quality, masked
        result[name] = strand, merged
    return result


def _is_concordant(read):
    distance = (read.next_reference_start - read.reference_start) * (-1 if read.is_reverse else 1)
    face = read.is_reverse != read.mate_is_reverse and -read.query_length < distance <= 2000
    is_near = read.next_reference_id == read.reference_id and face and not read.mate_is_unmapped
    is_vouched_for = read.is_proper_pair and read.next_reference_id in (-1, read.reference_id)
    return not read.is_paired or (is_vouched_for if read.is_proper_pair else is_near)


def _is_soft_clipped(read):
    return bool(read.cigartuples) and 4 in (read.cigartuples[0][0], read.cigartuples[-1][0])


def _place_again(read, mate, bases, strand):
    """Try every place without gaps within 800 bases of a sure mate, and return whether the read took one."""
    low = mate.reference_end - 800 if mate.is_reverse else mate.reference_start
    is_within = low <= read.reference_start and read.reference_end <= low + 800
    if mate.mapping_quality < 20 or read.is_reverse == mate.is_reverse or not is_within:
        return False
    text, places = read.query_sequence, []
    for origin in range(low - len(text), low + 801 - len(text)) if read.is_reverse else range(low, low + 800):
        first = max(low - origin, -origin, 0)
        best, score = (0, origin, first, first), 0
        for offset in range(first, min(len(text), low + 800 - origin, len(bases) - origin)):
            score += _score(text, offset, bases, origin + offset, strand)
            if score <= 0:
                score, first = 0, offset + 1
            elif score > best[0]:
                best = score, origin, first, offset + 1
        places.append(best)
    (second, *_), (score, origin, first, end) = sorted(places)[-2:]
    fits = score >= max(min(30, len(text) - 5), 0.8 * (end - first), second + 1)
    if not fits or end - first <= read.query_alignment_length or len(text) < 20:
        return False
    read.cigartuples = [each for each in [(4, first), (0, end - first), (4, len(text) - end)] if each[1]]
    read.reference_start = origin + first
    return True


def _unclip(read, mates, is_3prime, bases, strand):
    """Align what scores best of one end's soft clip, or all of it if that has a CpG and is less than 5 worse."""
    if not any(size for kind, size in read.cigartuples if kind in (0, 2, 3, 7, 8)):
        return
    is_right, text = is_3prime != read.is_reverse, read.query_sequence
    step = 1 if is_right else -1
    (outer, clip), *inward = [each for each in read.cigartuples if each[0] != 5][::-step]
    if outer != 4 or not inward or inward[0][0] not in (0, 7, 8) or max(r.query_length for r in [read, *mates]) > 350:
        return
    offset, position = (len(text) - clip, read.reference_end) if is_right else (clip - 1, read.reference_start - 1)
    room = min(clip, len(bases) - position if is_right else position + 1)
    room = next((i for i in range(room) if bases[position + step * i] not in "ACGT"), room)
    for mate in [mate for mate in mates if is_3prime and mate.is_reverse != read.is_reverse]:
        if is_right and mate.reference_end > read.reference_start:
            room = min(room, mate.reference_end - position)
        elif not is_right and mate.reference_start < read.reference_end:
            room = min(room, position + 1 - mate.reference_start)
    scores = [
        0,
        *itertools.accumulate(_score(text, offset + step * i, bases, position + step * i, strand) for i in range(room)),
    ]
    best = size = cpgs = 0
    for i in range(room):
        at = position + step * i
        cpgs += (is_own_cpg := bases[max(at - strand, 0) : at - strand + 2] == "CG")
        if scores[i + 1] > best and (text[offset + step * i] == bases[at] or is_own_cpg):
            best, size = scores[i + 1], i + 1
    if room == clip and scores[-1] > best - (5 if cpgs and (read.is_paired or not is_3prime) else 0):
        size = clip
    read.cigartuples = [each for each in [(4, clip - size), (0, size), *inward] if each[1]][::-step]
    read.reference_start -= 0 if is_right else size


def _score(text, offset, bases, position, strand):
    base, ref = text[offset], bases[position]
    after = text[offset + 1 : offset + 2] + bases[position + 1 : position + 2]
    before = text[max(offset - 1, 0) : offset] + bases[max(position - 1, 0) : position]
    is_converted = ref + base == "GA" and "C" in before if strand else ref + base == "CT" and "G" in after
    return -1 if base not in "ACGT" else 1 if base == ref or is_converted else -4


def _pairs(read):
    """As `get_aligned_pairs`, which takes padding for an insertion."""
    offset, position = 0, read.reference_start
    for operation, length in read.cigartuples:
        if operation in (0, 7, 8):
            yield from zip(range(offset, offset + length), range(position, position + length), strict=True)
        offset += length * (operation in (0, 1, 4, 7, 8))
        position += length * (operation in (0, 2, 3, 7, 8))


def _five_prime_positions(read, mask):
    """The reference from the unclipped 5' end up to the first base that the mask leaves."""
    length, first, last = read.query_length, read.query_alignment_start, read.query_alignment_end
    places = dict(_pairs(read))
    places |= {offset: read.reference_start - first + offset for offset in range(first)}
    places |= {offset: read.reference_end + offset - last for offset in range(last, length + 1)}
    if read.is_reverse:
        return set(range(min(place for offset, place in places.items() if offset >= length - mask), places[length]))
    return set(range(places[0], min(place for offset, place in places.items() if offset >= min(mask, length))))


def by_position(found):
    """For each position, the (strand, bases) of the fragments that show a base there."""
    covering = defaultdict(list)
    for strand, shown in found.values():
        for position in shown:
            covering[position].append((strand, shown))
    return covering


def cpg_counts(covering, position, side):
    """The counts of one base of the CpG whose C is at `position`."""
    counts = Counter()
    for strand, shown in covering[position + side]:
        base, _, masked = shown[position + side]
        paired = shown.get(position + 1 - side, "N")[0] == UNCONVERTED[1 - side]
        names = (
            {UNCONVERTED[side]: "unconverted", CONVERTED[side]: "converted"}
            if strand == side
            else {UNCONVERTED[side]: "no_snp", CONVERTED[side]: "snp"}
        )
        counts["coverage"] += 1
        if base in names:
            name = "masked" if masked and strand == side else names[base]
            counts[name] += 1
            if paired and name in ("unconverted", "converted", "snp"):
                counts[f"paired_{name}"] += 1
    return counts
