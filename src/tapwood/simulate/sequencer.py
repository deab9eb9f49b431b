"""Turn fragments into reads: conversion, the errors of PCR, then qualities and the errors of sequencing.

Everything is in reference orientation. A base code XOR 2 is its transition, so that also converts C to T and G to A.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OT, unconverted_base
from tapwood.chemistry.rates import Rates
from tapwood.genome.bases import N, T, encode
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.simulate.draws import mix, uniform
from tapwood.simulate.methylome import conversion_at
from tapwood.simulate.settings import MAX_INSERT, RRBS, SimulationSettings
from tapwood.simulate.shearing import SLIP_ROOM, ShearedFragments
from tapwood.simulate.slippage import MAX_SLIP, MAX_UNIT
from tapwood.simulate.templates import FORWARD, Templates

INSERTED = -1
"""The value that an inserted base has in place of a reference index."""
UNPLACED = -2
"""The value for a base of an adapter, or of a chimera's far side."""

_TRANSITION = 2
"""The XOR mask that turns a base's code into its transition's."""
_PCR_ERROR_RATE = 1e-4
"""The chance that PCR changes a base of a molecule, which both mates then show."""
_CONTRACTION_SHARE = 0.65
"""The share of slips, and of the sequencer's indels, that lose bases."""
_FURTHER_SLIP_SHARE = 0.15
"""The chance that a slip of some number of units goes on to one more."""
_SUBSTITUTIONS = np.array([2, 2, 2, 2, 2, 1, 1, 3], np.uint8)
"""The equally likely errors of PCR, as XOR masks of a base's code."""
_ADAPTERS = np.stack(
    [encode(adapter) for adapter in ("AGATCGGAAGAGCACACGTCTGAACTCCAGTCA", "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT")]
)
"""The Illumina adapters into which read 1 and read 2 run on past a short fragment."""

_POOR_TAIL_SHARE = (0.10, 0.13)
"""The share of reads whose quality is poor from some cycle on, for read 1 and read 2."""
_NOISY_SHARE = (0.008, 0.04)
"""The share of reads that are poor throughout, for read 1 and read 2."""
_TOP_QUALITY = (42.5, 42.0)
"""The highest level of quality, as a phred, for read 1 and read 2."""
_READ_SPREAD = 1.2
"""The mean phreds by which a read's own level lies below that."""
_DIP_RATE = 0.012
"""The chance that a base's quality dips. It is scaled from 0.3 times at a read's start to 1.3 at its end."""
_POOR_DIP_RATE = 0.7
"""The most that is added to the chance of a dip where a read is poor. Each read draws its own share of it."""
_POOR_PENALTY = 6.0
"""The phreds by which the level falls where a read is poor."""
_LOWEST_DIP = 5
"""The lowest quality of a dip, and of any base."""
_DIP_RANGE = 22
"""The number of qualities, from the lowest up, among which a dip draws evenly."""
_LOWEST_TRAP = 8
"""The lowest quality of a context error, which `Templates.trap_rate` describes."""
_TRAP_RANGE = 24
"""The number of qualities, from the lowest up, among which such an error draws."""
_STEADY_SHARE = 0.6
"""The chance that a base repeats the quality before it, if that is near the level."""
_STEADY_REACH = 4
"""A quality is near the level if it is fewer phreds from it than this."""
_ECHO_SHARE = 0.4
"""The share of errors that repeat the base before, as when a cluster falls out of phase."""
_SCATTER = -2.2 * np.log((np.arange(64) + 0.5) / 64)
"""The quantiles of a base's shortfall from its cycle's quality, in phreds."""
_ERROR_RATES = 10 ** (-np.arange(64) / 10)
"""The chance of an error at each quality."""
_BINNED = np.array([2, 11, 25, 37], np.uint8)[np.searchsorted([3, 18, 31], np.arange(64), "right")]
"""The binned quality for each quality."""

# These counters derive a key for each purpose: the first line's from a molecule's key, and the second's from a read's.
_SLIPS, _CONVERSIONS, _PCR_ERRORS, _OWN_LEVEL, _FOLLOWERS, _ESCAPE = range(32, 38)
_LEVEL, _TAIL, _NOISY, _SEVERITY, _QUALITIES, _ERRORS, _HAZARDS, _INDELS = range(8)


class SequencedReads(NamedTuple):
    """The reads of some fragments, as arrays of shape (reads, read length).

    Row 2f is fragment f's forward read, and row 2f + 1 its reverse read.
    """

    bases: np.ndarray
    """The base codes as they would be read without conversion."""
    conversions: np.ndarray
    """The XOR masks that convert those bases, with 0 for a base that stays as it is."""
    qualities: np.ndarray
    places: np.ndarray
    """Each base's true index in the window, `INSERTED` or `UNPLACED`."""


class _Molecule(NamedTuple):
    """Scratch space for one molecule, with an entry for each base.

    `sources` are its indexes in the templates, and the other fields are as in `SequencedReads`.
    """

    sources: np.ndarray
    places: np.ndarray
    bases: np.ndarray
    conversions: np.ndarray


class _Treatment(NamedTuple):
    """What decides a molecule's conversion, besides the β of its cytosines."""

    correlation: float
    """How alike the CpGs of one molecule are methylated. See `Epialleles.correlation`."""
    rates: np.ndarray
    """The chances that an unmethylated and a methylated C read as T."""
    filled_rate: float
    """The chance that a C which end repair wrote reads as T. It is unmethylated, and TAPS is taken to spare it."""
    escaped: float
    """The share of molecules that are not converted at all."""


def sequence(templates: Templates, fragments: ShearedFragments, settings: SimulationSettings) -> SequencedReads:
    """Convert and amplify each fragment, and read both its ends."""
    shape = 2 * len(fragments.start), settings.read_length
    reads = SequencedReads(*(np.empty(shape, dtype) for dtype in (np.uint8, np.uint8, np.uint8, np.int32)))
    molecule = _Molecule(*np.empty((len(_Molecule._fields), MAX_INSERT + MAX_SLIP * MAX_UNIT + 1), np.int64))
    shortfall = np.interp(np.arange(settings.read_length), [0, 3, 10, 45, 100, 150, 250], [6, 3, 0.5, 0, 4, 5, 8])
    _sequence(templates, fragments, _treatment(settings), settings.protocol == RRBS, shortfall, molecule, reads)
    return reads._replace(qualities=_BINNED[reads.qualities]) if settings.binned_qualities else reads


def _treatment(settings: SimulationSettings) -> _Treatment:
    chemistry = settings.chemistry
    rates = Rates(chemistry.conversion_rate, chemistry.background_rate)
    return _Treatment(
        correlation=float(settings.epialleles.correlation),
        rates=conversion_at(np.arange(2.0), chemistry),
        filled_rate=0.0 if rates.converts_methylated else float(rates.background),
        escaped=float(chemistry.escaped) if settings.converted else 1.0,
    )


@shared
def _slipped_units(key: np.uint64, most: int) -> int:
    """Draw how many repeat units one slip gains or loses, from 1 to `most`."""
    units = 1
    while units < most and uniform(key, units) < _FURTHER_SLIP_SHARE:
        units += 1
    return units


@shared
def _copy_template(
    templates: Templates, key: np.uint64, at: int, length: int, is_digested: bool, molecule: _Molecule
) -> int:
    """Trace a molecule along its template from index `at`, slipping in repeats.

    Return its length, which an N may cut short. A slip moves a sheared molecule's end, and changes the length of one
    that an enzyme has cut.
    """
    size, slips, room = 0, templates.slips, SLIP_ROOM
    end, length = (at + length, MAX_INSERT) if is_digested else (len(templates.bases), length)
    while size < length and at < end and templates.bases[at] != N:
        rate = slips.rate[at]
        draw = uniform(key, size) if rate > 0 and size > 0 else 1.0
        if draw < rate:
            slipped = _slipped_units(mix(key, size), slips.most[at]) * slips.unit[at]
            if draw >= rate * _CONTRACTION_SHARE:
                for offset in range(slipped):
                    molecule.sources[size], molecule.places[size] = at + offset, INSERTED
                    size += 1
            elif slipped <= room:
                at, room = at + slipped, room - slipped
        molecule.sources[size] = at
        molecule.places[size] = INSERTED if templates.ranks[at] else templates.places[at]
        size += 1
        at += 1
    return min(size, length)


@shared
def _treat(
    templates: Templates,
    fragments: ShearedFragments,
    treatment: _Treatment,
    index: int,
    length: int,
    molecule: _Molecule,
) -> None:
    """Give the traced molecule its bases, its conversions and its PCR errors."""
    strand, junction, filled = fragments.converted_strand[index], fragments.junction[index], fragments.filled[index]
    conversions, errors = mix(fragments.molecule[index], _CONVERSIONS), mix(fragments.molecule[index], _PCR_ERRORS)
    level, followers = uniform(fragments.molecule[index], _OWN_LEVEL), mix(fragments.molecule[index], _FOLLOWERS)
    escapes = uniform(fragments.molecule[index], _ESCAPE) < treatment.escaped
    for i in range(length):
        folded = i >= junction
        source = molecule.sources[length - 1 - i + junction if folded else i]
        base = np.int64(templates.bases[source])
        if folded:
            base, molecule.places[i] = T - base, UNPLACED
        chance, beta = templates.conversion[strand ^ folded, source], templates.cpg_beta[strand ^ folded, source]
        if beta >= 0 and uniform(followers, i) < treatment.correlation:
            chance = treatment.rates[wide(level < beta)]
        if (length - 1 - i if strand == OT else i) < filled:
            chance = treatment.filled_rate
        converts = base == unconverted_base(strand) and not escapes and uniform(conversions, i) < chance
        molecule.conversions[i] = _TRANSITION if converts else 0
        draw = uniform(errors, i)
        if draw < _PCR_ERROR_RATE:
            base ^= _SUBSTITUTIONS[int(draw / _PCR_ERROR_RATE * len(_SUBSTITUTIONS))]
        molecule.bases[i] = base


@shared
def _quality(draw: float, level: float, dip_rate: float, before: int) -> int:
    """Return a base's quality for a uniform draw: a dip, the quality `before` again, or a little under `level`."""
    if draw < dip_rate:
        return _LOWEST_DIP + int(draw / dip_rate * _DIP_RANGE)
    if draw > 1 - _STEADY_SHARE and abs(before - level) < _STEADY_REACH:
        return before
    return max(int(level - _SCATTER[int(draw * 2**20) % len(_SCATTER)]), _LOWEST_DIP)


@shared
def _misread(base: int, before: int, draw: float) -> int:
    """Return a wrong base for a uniform draw: the base `before`, or any of the three others."""
    return before if draw < _ECHO_SHARE and before != base else base ^ (1 + int(draw * 2**20) % 3)


@shared
def _index(done: int, length: int, direction: int) -> int:
    """Return the index of the molecule's base that a read comes to after `done` others."""
    return done if direction == FORWARD else length - 1 - done


@shared
def _read_end(
    templates: Templates, molecule: _Molecule, length: int, key: np.uint64, mate: int, shortfall: np.ndarray,
    reads: SequencedReads, row: int,
) -> None:  # fmt: skip
    """Sequence one end of a molecule into `row` of `reads`, cycle by cycle.

    `mate` is 0 for read 1 and 1 for read 2, and `shortfall` has the phreds by which each cycle lies below the read's
    level.
    """
    cycles, direction = len(shortfall), row % 2
    level = _TOP_QUALITY[mate] + _READ_SPREAD * np.log(uniform(key, _LEVEL))
    poor_from = cycles * np.sqrt(uniform(key, _TAIL) / _POOR_TAIL_SHARE[mate])
    if uniform(key, _NOISY) < _NOISY_SHARE[mate]:
        poor_from = 0.0
    poor_dip_rate = _POOR_DIP_RATE * uniform(key, _SEVERITY) + _DIP_RATE
    qualities, errors, hazards = mix(key, _QUALITIES), mix(key, _ERRORS), mix(key, _HAZARDS)
    indels = mix(key, _INDELS)
    before = quality = done = 0  # `done` counts the molecule's bases, which an indel puts out of step with the cycles.
    for cycle in range(cycles):
        trapped = added = False
        if 0 < done < length - 1:
            rate = templates.slips.read_indel_rate[molecule.sources[_index(done, length, direction)]]
            draw = uniform(indels, cycle) if rate > 0 else 1.0
            if draw < rate:
                added = draw >= rate * _CONTRACTION_SHARE
                done += not added
        if added:
            base, place, conversion = int(4 * uniform(indels, cycles + cycle)), INSERTED, 0
        elif done < length:
            i = _index(done, length, direction)
            base, place, conversion = molecule.bases[i], molecule.places[i], molecule.conversions[i]
            trap = templates.trap_rate[direction, molecule.sources[i]]
            derail = templates.derail_rate[direction, molecule.sources[i]]
            if trap + derail > 0 and cycle > 2:
                draw = uniform(hazards, cycle)
                trapped = draw < trap
                poor_from = 0.0 if 1 - draw < derail else poor_from
        else:
            base = wide(_ADAPTERS[mate, (done - length) % _ADAPTERS.shape[1]])
            base, place, conversion = base if direction == FORWARD else T - base, UNPLACED, 0

        draw, poor = uniform(qualities, cycle), cycle >= poor_from
        dip_rate = poor_dip_rate if poor else _DIP_RATE * (0.3 + cycle / cycles)
        quality = _quality(draw, level - shortfall[cycle] - _POOR_PENALTY * poor, dip_rate, quality)
        called, error = base, uniform(errors, cycle)
        if trapped:
            called, quality = before, _LOWEST_TRAP + int(draw * draw * _TRAP_RANGE)
        elif error < _ERROR_RATES[quality]:
            called = _misread(base, before, error / _ERROR_RATES[quality])
        column = cycle if direction == FORWARD else cycles - 1 - cycle
        reads.bases[row, column], reads.conversions[row, column] = called, conversion
        reads.qualities[row, column], reads.places[row, column] = quality, place
        before = base
        done += not added


@kernel
def _sequence(
    templates: Templates,
    fragments: ShearedFragments,
    treatment: _Treatment,
    is_digested: bool,
    shortfall: np.ndarray,
    molecule: _Molecule,
    reads: SequencedReads,
) -> None:
    for index in range(len(fragments.start)):
        slips = mix(fragments.molecule[index], _SLIPS)
        length = _copy_template(
            templates, slips, fragments.start[index], fragments.length[index], is_digested, molecule
        )
        _treat(templates, fragments, treatment, index, length, molecule)
        for direction in range(2):
            mate = direction ^ fragments.strand[index]
            key = mix(fragments.name[index], mate)
            _read_end(templates, molecule, length, key, mate, shortfall, reads, 2 * index + direction)
