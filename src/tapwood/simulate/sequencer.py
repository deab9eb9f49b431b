"""Turn fragments into reads: conversion, the errors of PCR, then qualities and the errors of sequencing.

Everything is in reference orientation. A base code XOR 2 is its transition, so that also converts C to T and G to A.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.genome.bases import N, T, encode
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.simulate.draws import mix, uniform
from tapwood.simulate.methylome import expected_beta
from tapwood.simulate.settings import MAX_INSERT, SimulationSettings
from tapwood.simulate.shearing import SLIP_ROOM, ShearedFragments
from tapwood.simulate.slippage import MAX_SLIP, MAX_UNIT
from tapwood.simulate.templates import FORWARD, Templates

INSERTED, UNPLACED = -1, -2
"""In place of a reference index: an inserted base, and a base of an adapter or of a chimera's far side."""

_TRANSITION = 2
_PCR_ERROR_RATE, _CONTRACTION_SHARE = 1e-4, 0.65
_FURTHER_SLIP_SHARE = 0.15  # of the slips that reach some number of units go on to the next
_SUBSTITUTIONS = np.array([2, 2, 2, 2, 2, 1, 1, 3], np.uint8)  # PCR's, as XOR masks
_ADAPTERS = np.stack(
    [encode(adapter) for adapter in ("AGATCGGAAGAGCACACGTCTGAACTCCAGTCA", "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT")]
)

# Pairs hold the values of read 1 and read 2.
_POOR_TAIL_SHARE, _NOISY_SHARE = (0.10, 0.13), (0.008, 0.04)
_TOP_QUALITY, _READ_SPREAD = (42.5, 42.0), 1.2
_DIP_RATE, _POOR_DIP_RATE, _POOR_PENALTY = 0.012, 0.7, 6.0
_LOWEST_DIP, _DIP_RANGE, _LOWEST_TRAP, _TRAP_RANGE = 5, 22, 8, 24
_STEADY_SHARE, _STEADY_REACH = 0.6, 4  # a quality that is near its level tends to repeat
_ECHO_SHARE = 0.4  # of errors repeat the base before, as when a cluster falls out of phase
_SCATTER = -2.2 * np.log((np.arange(64) + 0.5) / 64)  # quantiles of a base's shortfall from its cycle's quality
_ERROR_RATES = 10 ** (-np.arange(64) / 10)
_BINNED = np.array([2, 11, 25, 37], np.uint8)[np.searchsorted([3, 18, 31], np.arange(64), "right")]

# Counters of the keys that are derived from a molecule's or a read's key.
_SLIPS, _CONVERSIONS, _PCR_ERRORS, _OWN_LEVEL, _FOLLOWERS = range(32, 37)
_LEVEL, _TAIL, _NOISY, _SEVERITY, _QUALITIES, _ERRORS, _HAZARDS, _INDELS = range(8)


class SequencedReads(NamedTuple):
    """Arrays of shape (reads, read length). Row 2f is fragment f's forward read, and row 2f + 1 its reverse read."""

    bases: np.ndarray
    """As they would be read without conversion."""
    conversions: np.ndarray
    """The XOR masks that convert them."""
    qualities: np.ndarray
    places: np.ndarray
    """Each base's true index in the window, `INSERTED` or `UNPLACED`."""


class _Molecule(NamedTuple):
    sources: np.ndarray
    places: np.ndarray
    bases: np.ndarray
    conversions: np.ndarray


class _Likeness(NamedTuple):
    correlation: float
    rates: np.ndarray
    """The chances that an unmethylated and a methylated C read as T."""


def sequence(templates: Templates, fragments: ShearedFragments, settings: SimulationSettings) -> SequencedReads:
    """Read both ends of each fragment."""
    shape = 2 * len(fragments.start), settings.read_length
    reads = SequencedReads(*(np.empty(shape, dtype) for dtype in (np.uint8, np.uint8, np.uint8, np.int32)))
    molecule = _Molecule(*np.empty((len(_Molecule._fields), MAX_INSERT + MAX_SLIP * MAX_UNIT + 1), np.int64))
    shortfall = np.interp(np.arange(settings.read_length), [0, 3, 10, 45, 100, 150, 250], [6, 3, 0.5, 0, 4, 5, 8])
    likeness = _Likeness(float(settings.epialleles.correlation), expected_beta(np.arange(2.0), settings.chemistry))
    _sequence(templates, fragments, likeness, shortfall, molecule, reads)
    return reads._replace(qualities=_BINNED[reads.qualities]) if settings.binned_qualities else reads


@shared
def _slipped_units(key: np.uint64, most: int) -> int:
    units = 1
    while units < most and uniform(key, units) < _FURTHER_SLIP_SHARE:
        units += 1
    return units


@shared
def _copy_template(templates: Templates, key: np.uint64, at: int, length: int, molecule: _Molecule) -> int:
    """Trace a molecule along its template, slipping in repeats. Returns its length, which an N may cut short."""
    size, slips, room = 0, templates.slips, SLIP_ROOM
    while size < length and templates.bases[at] != N:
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
    templates: Templates, fragments: ShearedFragments, likeness: _Likeness, index: int, length: int, molecule: _Molecule
) -> None:
    """Give the traced molecule its bases, its conversions and its PCR errors."""
    strand, junction, filled = fragments.converted_strand[index], fragments.junction[index], fragments.filled[index]
    conversions, errors = mix(fragments.molecule[index], _CONVERSIONS), mix(fragments.molecule[index], _PCR_ERRORS)
    level, followers = uniform(fragments.molecule[index], _OWN_LEVEL), mix(fragments.molecule[index], _FOLLOWERS)
    for i in range(length):
        folded = i >= junction
        source = molecule.sources[length - 1 - i + junction if folded else i]
        base = np.int64(templates.bases[source])
        if folded:
            base, molecule.places[i] = T - base, UNPLACED
        chance, beta = templates.conversion[strand ^ folded, source], templates.cpg_beta[strand ^ folded, source]
        if beta >= 0 and uniform(followers, i) < likeness.correlation:
            chance = likeness.rates[wide(level < beta)]
        original = (length - 1 - i if strand == OT else i) >= filled
        molecule.conversions[i] = _TRANSITION if chance > 0 and original and uniform(conversions, i) < chance else 0
        draw = uniform(errors, i)
        if draw < _PCR_ERROR_RATE:
            base ^= _SUBSTITUTIONS[int(draw / _PCR_ERROR_RATE * len(_SUBSTITUTIONS))]
        molecule.bases[i] = base


@shared
def _quality(draw: float, level: float, dip_rate: float, before: int) -> int:
    if draw < dip_rate:
        return _LOWEST_DIP + int(draw / dip_rate * _DIP_RANGE)
    if draw > 1 - _STEADY_SHARE and abs(before - level) < _STEADY_REACH:
        return before
    return max(int(level - _SCATTER[int(draw * 2**20) % len(_SCATTER)]), _LOWEST_DIP)


@shared
def _misread(base: int, before: int, draw: float) -> int:
    return before if draw < _ECHO_SHARE and before != base else base ^ (1 + int(draw * 2**20) % 3)


@shared
def _index(done: int, length: int, direction: int) -> int:
    """The base of a molecule that a read comes to after `done` others."""
    return done if direction == FORWARD else length - 1 - done


@shared
def _read_end(
    templates: Templates, molecule: _Molecule, length: int, key: np.uint64, mate: int, shortfall: np.ndarray,
    reads: SequencedReads, row: int,
) -> None:  # fmt: skip
    cycles, direction = len(shortfall), row % 2
    level = _TOP_QUALITY[mate] + _READ_SPREAD * np.log(uniform(key, _LEVEL))
    poor_from = cycles * np.sqrt(uniform(key, _TAIL) / _POOR_TAIL_SHARE[mate])
    if uniform(key, _NOISY) < _NOISY_SHARE[mate]:
        poor_from = 0.0
    poor_dip_rate = _POOR_DIP_RATE * uniform(key, _SEVERITY) + _DIP_RATE
    qualities, errors, hazards = mix(key, _QUALITIES), mix(key, _ERRORS), mix(key, _HAZARDS)
    indels = mix(key, _INDELS)
    before = quality = done = 0  # `done` counts the molecule's bases, which an indel puts out of step with the cycles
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
    likeness: _Likeness,
    shortfall: np.ndarray,
    molecule: _Molecule,
    reads: SequencedReads,
) -> None:
    for index in range(len(fragments.start)):
        slips = mix(fragments.molecule[index], _SLIPS)
        length = _copy_template(templates, slips, fragments.start[index], fragments.length[index], molecule)
        _treat(templates, fragments, likeness, index, length, molecule)
        for direction in range(2):
            mate = direction ^ fragments.strand[index]
            key = mix(fragments.name[index], mate)
            _read_end(templates, molecule, length, key, mate, shortfall, reads, 2 * index + direction)
