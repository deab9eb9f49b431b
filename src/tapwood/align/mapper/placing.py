"""Align a batch of trimmed fragments.

In a *standard* fragment read 1 is of the original strand, and in a *reversed* one read 2 is. A lane's first fragments
settle which is usual there, where it is converted and what its insert sizes are. So neither batches nor threads change
any record. A PBAT lane is reversed, and a non-directional one is *mixed*: it has many fragments of both directions.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.align.fastq_reads import Fragments
from tapwood.align.genome import Genome, text_size
from tapwood.align.mapper.chance import doubt_short_matches
from tapwood.align.mapper.gapped import improve_places
from tapwood.align.mapper.index import SeedIndex
from tapwood.align.mapper.inserts import PHRED_A_POINT, Inserts, fit_inserts
from tapwood.align.mapper.pairing import PARTS, Pairing, choose_places
from tapwood.align.mapper.places import MOLECULE_READ, SMOOTH, Molecules, words_of
from tapwood.align.mapper.rescue import rescue_mates
from tapwood.align.mapper.search import find_places
from tapwood.align.planes import PLANES, Bases, bases_at, put_word, word_of
from tapwood.genome.bases import CODES, N
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits, mixed, shift_right
from tapwood.runtime.jit import shared, unsigned, wide

LONGEST_READ = 1000
"""The most bases in a read that this aligner takes."""
_SPARE_WORDS = 2
"""A read's planes go on for this many words past its last, so that a window may begin at any of its bases."""
_LEAST_GOOD_QUALITY = 33 + 15
"""A base is of poor quality if its letter in the FASTQ file is below this."""
_POOR_FIT = 15
"""A fragment that scores this far below its length, as with three mismatches, is tried in the other direction too."""
_BETTER_FIT = 10
"""The other direction is taken if it scores this much higher. One variant that looks like conversion gives only 5."""
_LEAST_CONVERTED = 2
"""It must also have this many Ts over Cs, which is what so much gain takes."""
_SIGMAS = 3
"""A lane is called reversed if a sign test favours that by more than this many standard deviations."""
_LEAST_MINORITY = 0.15
"""A lane is mixed if the rarer direction has this share of the fragments that fit `_BETTER_FIT` better in one."""
_LEAST_TOLD = 0.01
"""It must also have this share of all the fragments, which is more than variants and errors give."""
_FEWEST_TOLD = 10
"""It must also have this many fragments."""
_SURE_MAPQ = 30
"""Insert sizes are fitted to the pairs whose reads both have at least this MAPQ."""
_WIDESPREAD = 0.02
"""Conversion outside CpGs counts if it takes over this share of those cytosines. 5-Base's background is 1.3%."""
_MOST = 0.5
"""Conversion that takes over this share of them, as after bisulfite, shows in the letters of nearly every fragment."""
_SKEW = 6
_LEAST_SKEWED = 4
"""A fragment is then plainly of the other direction if it has `_SKEW` Cs for each G, and this many more."""
_COUNTED = "C outside a CpG", "read as T", "T outside a TpG read as C"
"""What `_count_conversions` counts. Variants and errors give as many of the third as of the second."""


class LaneModel(NamedTuple):
    """What a lane's first fragments have shown."""

    is_reversed: bool
    converts_anywhere: bool
    """Whether cytosines outside CpGs are often converted, as in a plant or after bisulfite."""
    inserts: Inserts
    is_mixed: bool = False
    converts_most: bool = False
    """Whether most of the cytosines outside CpGs are converted, as after bisulfite."""


class _Rule(NamedTuple):
    """How a fragment's direction is chosen. Each field is 1 or 0."""

    is_mixed: int
    tells_strands: int
    """Whether records get their strand as a tag. Where only CpGs convert, the methylated ones alone would get it."""


class Placed(NamedTuple):
    """A batch's fragments, with a `CHOICE` for each part of each read, and each fragment's score."""

    molecules: Molecules
    choices: np.ndarray
    scores: np.ndarray


def fit_lane(backend: Backend, genome: Genome, index: SeedIndex, fragments: Fragments) -> LaneModel:
    """Return the model of the lane that begins with these fragments."""
    unknown = fit_inserts(np.zeros(0, np.int64))
    tried = [
        _place(backend, genome, index, fragments, LaneModel(each, False, unknown), False) for each in (False, True)
    ]
    gains = backend.download(tried[True].scores) - backend.download(tried[False].scores)
    better, worse = np.count_nonzero(gains > 0), np.count_nonzero(gains < 0)
    is_reversed = bool(better - worse > _SIGMAS * math.sqrt(better + worse))
    told = np.count_nonzero(gains >= _BETTER_FIT), np.count_nonzero(gains <= -_BETTER_FIT)
    is_mixed = bool(min(told) >= max(_LEAST_MINORITY * sum(told), _LEAST_TOLD * len(gains), _FEWEST_TOLD))

    counts = backend.zeros((len(fragments.rows) * fragments.mates, len(_COUNTED)), np.int64)
    backend.launch(_count_conversions, len(counts), tried[is_reversed], genome.planes, counts)
    cytosines, as_t, as_c = backend.download(counts).sum(axis=0)
    primaries = backend.download(tried[is_reversed].choices)[::PARTS].reshape(-1, fragments.mates)
    sizes = primaries["insert"][(primaries["mapq"] >= _SURE_MAPQ).all(axis=1), 0]
    anywhere, most = (bool(as_t - as_c > share * cytosines) for share in (_WIDESPREAD, _MOST))
    return LaneModel(is_reversed, anywhere, fit_inserts(sizes[sizes > 0]), is_mixed, most)


def place_fragments(
    backend: Backend, genome: Genome, index: SeedIndex, fragments: Fragments, lane: LaneModel
) -> Placed:
    """Align fragments in their lane's direction, and in the other too if they fit poorly or the lane is mixed."""
    placed = _place(backend, genome, index, fragments, lane, lane.converts_most and lane.is_mixed)
    marks = backend.empty(len(fragments.rows), np.bool_)
    backend.launch(_mark_poor, len(marks), placed, 0 if lane.is_mixed else _POOR_FIT, marks)
    if len(poor := backend.nonzero(marks)):
        some = fragments._replace(rows=backend.take(fragments.rows, poor))
        other = _place(
            backend, genome, index, some, lane._replace(is_reversed=not lane.is_reversed), lane.converts_most
        )
        as_read = _as_molecules(backend, some, not lane.is_reversed)
        rule = _Rule(int(lane.is_mixed), int(lane.is_mixed and lane.converts_anywhere))
        backend.launch(_take_better, len(poor), other, as_read, genome, rule, poor, placed)
    return placed


def _as_molecules(backend: Backend, fragments: Fragments, is_reversed: bool) -> Molecules:
    reads, words = len(fragments.rows) * fragments.mates, -(-fragments.longest // WORD) + _SPARE_WORDS
    planes = backend.empty(reads * words * PLANES, np.int64)
    molecules = Molecules(backend.empty(reads, MOLECULE_READ), planes, words, fragments.mates)
    backend.launch(_pack_reads, reads, fragments, int(is_reversed), molecules)
    return molecules


def _place(
    backend: Backend, genome: Genome, index: SeedIndex, fragments: Fragments, lane: LaneModel, screens: bool
) -> Placed:
    """Align fragments in one direction. With `screens`, those that are plainly of the other are left unmapped."""
    count, molecules = len(fragments.rows), _as_molecules(backend, fragments, lane.is_reversed)
    backend.launch(_convert, count, molecules, int(lane.converts_anywhere), int(screens))
    places, inserts = (
        find_places(backend, molecules, genome.planes, index, fragments.longest),
        backend.upload(lane.inserts),
    )
    improve_places(backend, molecules, genome.planes, places)
    if fragments.mates == 2:
        rescue_mates(backend, molecules, genome, inserts, places)
        improve_places(backend, molecules, genome.planes, places)
    placed = Placed(molecules, *choose_places(backend, molecules, Pairing(genome, inserts), places))
    positions = round(100 * math.log10(text_size(genome)))
    backend.launch(doubt_short_matches, count, molecules, positions, placed.choices)
    return placed


@step
def _pack_reads(share: Share, fragments: Fragments, is_reversed: int, molecules: Molecules) -> None:
    """Write each read as a part of its converted strand. An N becomes a random base of poor quality."""
    for read in range(share.first, share.end):
        fragment, mate, row = fragments.rows[read // fragments.mates], read % fragments.mates, molecules.rows[read]
        length, is_copy, planes = (
            wide(fragment["lengths"][mate]),
            mate ^ is_reversed,
            molecules.planes[words_of(molecules, read)],
        )
        row["hash"], row["length"], row["is_copy"], row["is_told"] = fragment["hash"], length, is_copy, 0
        letters, scores, onward = fragment["bases"][mate], fragment["qualities"][mate], 1 - 2 * is_copy
        for word in range(molecules.words):
            low = high = poor = unknown = wide(0)
            at = length - 1 - (word << WORD_SHIFT) if is_copy else word << WORD_SHIFT
            for bit in range(min(length - (word << WORD_SHIFT), WORD)):
                code = wide(CODES[fragments.text[unsigned(letters + at)]])
                low, high, unknown = (
                    low | (code & 1) << bit,
                    high | (code >> 1 & 1) << bit,
                    unknown | (code // N) << bit,
                )
                poor, at = poor | wide(fragments.text[unsigned(scores + at)] < _LEAST_GOOD_QUALITY) << bit, at + onward
            noise = mixed(fragment["hash"] + word) if unknown else 0
            low, high = (low ^ -is_copy) ^ unknown & noise, (high ^ -is_copy) ^ unknown & mixed(noise)
            put_word(planes, word, Bases(low, high, poor | unknown))


@step
def _convert(share: Share, molecules: Molecules, anywhere: int, screens: int) -> None:
    """Turn the C of each CpG into T, and a last C too, since a G may follow it. With `anywhere`, turn every C.

    A C that stayed unconverted would tell one copy of a repeat from another, so an unmethylated molecule would get the
    higher MAPQ, and a MAPQ filter would bias β.
    """
    for fragment in range(share.first, share.end):
        is_sought = not (screens and _lacks_guanines(molecules, fragment))
        for read in range(molecules.mates * fragment, molecules.mates * (fragment + 1)):
            planes, length = molecules.planes[words_of(molecules, read)], wide(molecules.rows[read]["length"])
            molecules.rows[read]["is_sought"] = is_sought
            for word in range(-(-length // WORD)):
                bases, following = word_of(planes, word), word_of(planes, word + 1)
                before_g = shift_right(bases.high & ~bases.low, 1) | (following.high & ~following.low) << WORD - 1
                before_g |= ~low_bits(length - 1 - (word << WORD_SHIFT)) | -anywhere
                put_word(planes, word, Bases(bases.low, bases.high | bases.low & before_g, bases.marked))


@shared
def _lacks_guanines(molecules: Molecules, fragment: int) -> bool:
    """Return whether a fragment has many Cs and hardly a G, as a bisulfite molecule has if it is read the wrong way.

    With its Cs turned it would have two letters, and its search would take ten times as long. Only a C before a
    pyrimidine counts, and a G after a purine, so that the methylation of CpGs changes neither count.
    """
    cytosines = guanines = wide(0)
    for read in range(molecules.mates * fragment, molecules.mates * (fragment + 1)):
        planes, length = molecules.planes[words_of(molecules, read)], wide(molecules.rows[read]["length"])
        for word in range(-(-length // WORD)):
            one, following = word_of(planes, word), bases_at(planes, (word << WORD_SHIFT) + 1)
            counted = low_bits(length - 1 - (word << WORD_SHIFT)) & ~one.marked & ~following.marked
            cytosines += count_ones(counted & one.low & ~one.high & following.low)
            guanines += count_ones(counted & ~one.low & following.high & ~following.low)
    return cytosines >= _SKEW * guanines + _LEAST_SKEWED


@step
def _count_conversions(share: Share, placed: Placed, text: np.ndarray, counts: np.ndarray) -> None:
    """Count `_COUNTED` in each read that is placed surely, whole and without gaps."""
    for read in range(share.first, share.end):
        choice, planes = placed.choices[PARTS * read], placed.molecules.planes[words_of(placed.molecules, read)]
        length = placed.molecules.rows[read]["length"] - 1  # The last base may have been turned.
        for word in range(
            -(-length // WORD) if choice["mapq"] >= _SURE_MAPQ and choice["place"]["state"] == SMOOTH else 0
        ):
            own, at = word_of(planes, word), choice["place"]["diagonal"] + (word << WORD_SHIFT)
            theirs, following = bases_at(text, at), bases_at(text, at + 1)
            counted = own.low & theirs.low & ~own.marked & ~(following.high & ~following.low)
            counted &= low_bits(length - (word << WORD_SHIFT))
            counts[read, 0] += count_ones(counted & ~theirs.high)
            counts[read, 1] += count_ones(counted & ~theirs.high & own.high)
            counts[read, 2] += count_ones(counted & theirs.high & ~own.high)


@step
def _mark_poor(share: Share, placed: Placed, shortfall: int, marks: np.ndarray) -> None:
    """Mark the fragments that score at least `shortfall` below their length."""
    for fragment in range(share.first, share.end):
        bases = wide(0)
        for read in range(fragment * placed.molecules.mates, (fragment + 1) * placed.molecules.mates):
            bases += placed.molecules.rows[read]["length"]
        marks[fragment] = placed.scores[fragment] <= bases - shortfall


@step
def _take_better(
    share: Share, other: Placed, as_read: Molecules, genome: Genome, rule: _Rule, numbers: np.ndarray, placed: Placed
) -> None:
    """Replace the fragments with these `numbers` by their alignments in the other direction, where those are better.

    In a mixed lane neither direction is favoured, and the fragment's name settles a tie. In any other, a fragment must
    also show conversion in the other direction, in the reads `as_read`. An unmethylated molecule fits in either, and
    would otherwise have a second chance in a repeat that a methylated one has not.
    """
    mates = placed.molecules.mates
    for fragment in range(share.first, share.end):
        gain, converted = other.scores[fragment] - placed.scores[numbers[fragment]], wide(0)
        for read in range(mates * fragment, mates * (fragment + 1)):
            planes = as_read.planes[words_of(as_read, read)]
            converted += _count_converted(planes, genome.planes, other.choices[PARTS * read])
        is_better = converted >= _LEAST_CONVERTED and gain >= _BETTER_FIT
        if rule.is_mixed:
            is_better = gain + (as_read.rows[mates * fragment]["hash"] & 1) > 0
        for mate in range(mates):
            source, target = mates * fragment + mate, mates * numbers[fragment] + mate
            theirs, own = other.choices[PARTS * source], placed.choices[PARTS * target]
            if rule.is_mixed:
                _doubt_by_rival(genome, theirs if is_better else own, own if is_better else theirs, abs(gain))
            if is_better:
                _replace_read(other, source, placed, target)
            placed.molecules.rows[target]["is_told"] = rule.tells_strands * (abs(gain) >= _BETTER_FIT)


@shared
def _doubt_by_rival(genome: Genome, choice: np.void, rival: np.void, lead: int) -> None:
    """Cap a read's MAPQ by its choice in the other direction, in which its fragment scores `lead` less.

    If that choice is of the same locus, on the text's other strand, only the places that rival it there count.
    """
    if rival["is_mapped"]:
        one, other = choice["place"], rival["place"]
        start, end = one["diagonal"] + one["first"], one["diagonal"] + one["end"]
        mirror = text_size(genome) - other["diagonal"]
        is_same_locus = start < mirror - other["first"] and mirror - other["end"] < end
        choice["mapq"] = min(wide(choice["mapq"]), PHRED_A_POINT * lead + rival["mapq"] * is_same_locus)


@shared
def _replace_read(other: Placed, source: int, placed: Placed, target: int) -> None:
    """Copy a read's row, bases and choices from `other` to `placed`."""
    placed.molecules.rows[target] = other.molecules.rows[source]
    planes = placed.molecules.planes[words_of(placed.molecules, target)]
    theirs = other.molecules.planes[words_of(other.molecules, source)]
    for word in range(len(planes)):
        planes[word] = theirs[word]
    for part in range(PARTS):
        placed.choices[PARTS * target + part] = other.choices[PARTS * source + part]


@shared
def _count_converted(read: np.ndarray, text: np.ndarray, choice: np.void) -> int:
    """Return the number of a read's Ts that lie over Cs, on the diagonal on which its alignment begins."""
    place, count = choice["place"], wide(0)
    for word in range(-(-place["end"] // WORD) if choice["is_mapped"] else 0):
        own, at = word_of(read, word), word << WORD_SHIFT
        theirs = bases_at(text, place["diagonal"] + place["first_shift"] + at)
        aligned = low_bits(place["end"] - at) & ~low_bits(place["first"] - at)
        count += count_ones(aligned & own.low & own.high & theirs.low & ~theirs.high)
    return count
