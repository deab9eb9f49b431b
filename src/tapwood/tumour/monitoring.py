"""Count the molecules at a patient's known mutations, and estimate from them the share of DNA that is the tumour's.

One site seldom has enough mutant molecules to tell from errors, but many together do. Errors are measured in the sample
itself, at *decoys*: nearby positions with the same reference base and the same ALT. They show each substitution's rate,
and how much one position can exceed it, so that a single noisy site is not taken for a tumour.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.evidence.keys import keys_of
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference

_DECOYS = 12
"""The most decoys of one mutation."""
_REACH = 60
"""They lie within this many bases of it."""
_FEWEST_MOLECULES = 10
"""A site or a decoy with fewer molecules is not used."""
_REAL = 0.05
"""A decoy with a larger fraction than this has a variant, and says nothing of the rate of errors."""
_EXCESSES = np.geomspace(1 / 8, 4096, 16)
"""The grid of the ratios of one position's rate of errors to its substitution's."""
_LEAST_WEIGHT = 0.002
"""Each of them keeps this prior weight, however well the decoys behave."""
_CLONALITY = {0.5: 0.25, 1.0: 0.5, 1.5: 0.25}
"""The prior of a mutation's fraction over half of the tumour fraction, since copies and subclones differ."""
_FRACTIONS = np.append(0, np.geomspace(1e-6, 1, 601))
"""The grid of tumour fractions."""
_INTERVAL = 1.92
"""The 95% interval holds the fractions whose log-likelihood lies within this of the best."""
_DETECTED = 4.77
"""The tumour is detected if the best fraction fits better than none by this much, which is p < 0.001 on one side."""
_ROUNDS = 30


class Listed(NamedTuple):
    """One contig's known mutations and their decoys, in the order of their keys."""

    alleles: GivenAlleles
    is_known: np.ndarray
    classes: np.ndarray
    """A number for each one's substitution, which tells those in CpGs apart. An indel has -1."""


class TumourFraction(NamedTuple):
    """The share of molecules that come from the tumour, if each mutation is on one of its two copies."""

    estimate: float
    interval: list[float]
    is_detected: bool
    sites: int
    molecules: int
    mutant_molecules: int
    expected_errors: float


def with_decoys(reference: Reference, contig: str, known: GivenAlleles) -> Listed:
    """Return a contig's known mutations, with the decoys of its SNVs."""
    positions, classes, decoys = known.rows["position"], np.full(len(known.rows), -1), dict[tuple[int, ...], int]()
    for number in np.flatnonzero(known.rows["span"] == known.rows["length"]).tolist():
        start, (ref, alt) = int(positions[number]) - _REACH, known.bases[known.rows["first"][number] :][:2].tolist()
        bases = reference.fetch(contig, start - 1, start + 2 * _REACH + 2)
        in_cpg = ((bases[1:-1] == C) & (bases[2:] == G)) | ((bases[:-2] == C) & (bases[1:-1] == G))
        classes[number] = 16 * int(in_cpg[_REACH]) + 4 * ref + alt
        alike = start + np.flatnonzero((bases[1:-1] == ref) & (in_cpg == in_cpg[_REACH]))
        alike = alike[positions.take(np.searchsorted(positions, alike), mode="clip") != alike]
        nearest = alike[np.argsort(np.abs(alike - positions[number]), kind="stable")[:_DECOYS]]
        decoys |= {(at, ref, alt): classes[number] for at in nearest.tolist()}
    rows, table = np.zeros(len(decoys), GIVEN_ALLELE), np.array(list(decoys), np.int64).reshape(-1, 3)
    rows["first"], rows["position"], rows["span"], rows["length"] = 2 * np.arange(len(rows)), table[:, 0], 1, 1
    every = GivenAlleles.join([known, GivenAlleles(rows, table[:, 1:].astype(np.uint8).ravel())])
    order = np.argsort(keys_of(every), kind="stable")
    return Listed(
        every.take(order), order < len(known.rows), np.append(classes, list(decoys.values())).astype(int)[order]
    )


def molecules_at(listed: Listed, calls: np.ndarray) -> np.ndarray:
    """Return the molecules without and with each allele, in shape (alleles, 2), from their `GIVEN_CALL`s.

    At a C>T or G>A only one strand counts, in any context: conversion's background on the other is far above the
    fractions that are sought.
    """
    clear, (refs, alts) = calls["clear"].copy(), np.divmod(listed.classes % 16, 4)
    for base in range(4):
        strand = side_of(base)
        if base == converted_base(strand):
            clear[(listed.classes >= 0) & (refs == unconverted_base(strand)) & (alts == base), strand] = 0
    return np.asarray(clear.sum(axis=1))


def estimate_fraction(listed: Mapping[str, Listed], molecules: Mapping[str, np.ndarray]) -> TumourFraction | None:
    """Return the tumour fraction by the known SNVs, or None if none of them has enough molecules."""
    if not listed:
        return None
    is_known, classes = (np.concatenate([getattr(own, name) for own in listed.values()]) for name in Listed._fields[1:])
    refs, alts = np.concatenate([molecules[contig] for contig in listed]).T
    totals = refs + alts
    is_used = (classes >= 0) & (totals >= _FEWEST_MOLECULES)
    sites, decoys = is_used & is_known, is_used & ~is_known & (alts <= np.maximum(_REAL * totals, 2))
    if not sites.any():
        return None
    usual = (alts[decoys].sum() + 1) / (totals[decoys].sum() + 1_000)
    shown, seen = (np.bincount(classes[decoys], each[decoys], 32) for each in (alts, totals))
    errors = ((shown + 1) / (seen + 1 / usual))[classes, None] * _EXCESSES
    weights = _excess_weights(_poisson(alts[decoys, None], totals[decoys, None] * errors[decoys]))

    def likelihood(fraction: float) -> float:
        chances = sum(
            prior * _poisson(alts[sites, None], totals[sites, None] * (errors[sites] + ratio * fraction / 2)) @ weights
            for ratio, prior in _CLONALITY.items()
        )
        return float(np.log(chances + 1e-12).sum())

    logs = np.array(list(map(likelihood, _FRACTIONS)))
    best, inside = _FRACTIONS[logs.argmax()], _FRACTIONS[logs >= logs.max() - _INTERVAL]
    is_detected = bool(logs.max() - logs[0] > _DETECTED)
    estimate, low, high = (float(f"{each:.3g}") for each in (best, inside[0] * is_detected, inside[-1]))
    expected = round(float(totals[sites] @ errors[sites, 0] / _EXCESSES[0]), 1)
    counts = int(sites.sum()), int(totals[sites].sum()), int(alts[sites].sum())
    return TumourFraction(estimate, [low, high], is_detected, *counts, expected)


def _excess_weights(chances: np.ndarray) -> np.ndarray:
    """Fit the share of positions at each of `_EXCESSES` to the decoys' likelihoods, by expectation-maximisation."""
    weights = prior = np.exp(-np.abs(np.log(_EXCESSES))) / np.exp(-np.abs(np.log(_EXCESSES))).sum()
    for _ in range(_ROUNDS):
        joint = chances * weights + 1e-300
        weights = ((joint / joint.sum(axis=1, keepdims=True)).sum(axis=0) + _DECOYS * prior) / (len(joint) + _DECOYS)
    return np.asarray((weights + _LEAST_WEIGHT) / (weights + _LEAST_WEIGHT).sum())


def _poisson(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    log_factorials = np.array([math.lgamma(count + 1) for count in counts.ravel().tolist()]).reshape(counts.shape)
    return np.asarray(np.exp(counts * np.log(means) - means - log_factorials))
