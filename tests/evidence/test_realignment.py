"""The quick alignment of a read's segment to a haplotype, against a full dynamic program with affine gaps."""

import numba
import numpy as np
import pytest
from builders import random_bases

from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.evidence.clusters import CLUSTER
from tapwood.evidence.haplotypes import HAPLOTYPE_BASE, align, scoring_for, spell
from tapwood.evidence.segments import BOTH, SEGMENT
from tapwood.genome.bases import encode

PAD, QUALITY, NEVER = 14, 30, 1e9
GAP_OPEN, GAP_EXTEND = 45, 1
SCORING = scoring_for(ChemistryTable())
compiled_align = numba.njit(align)


def mismatch(haplotype, at, base, strand):
    """In phreds, a read base's cost on a haplotype's base, at the β that suits it best."""
    error, shares = 10 ** (-QUALITY / 10), []
    is_cpg = "CG" in (haplotype[at : at + 2], haplotype[at - 1 : at + 1])
    for rate in (0.003, 0.98 if is_cpg else 0.01):
        rate *= 0.997 if haplotype[at] == "CG"[strand] else 0.003
        turned = {"C": "T", "G": "A"}.get(haplotype[at])
        shares.append({haplotype[at]: 1 - rate, turned: rate}.get(base, 0) if turned else base == haplotype[at])
    return -10 * np.log10(max(shares) + (1 - max(shares)) * error / 3 / (1 - error))


def gotoh(read, haplotype, strand):
    """The least cost of aligning a read from end to end with a haplotype less its pads, with any number of gaps."""
    rows, columns = len(read) + 1, len(haplotype) - 2 * PAD + 1
    paired, inserted, deleted = np.full((3, rows, columns), NEVER)
    paired[0, 0] = 0
    for i in range(rows):
        for j in range(columns):
            if i and j:
                before = min(paired[i - 1, j - 1], inserted[i - 1, j - 1], deleted[i - 1, j - 1])
                paired[i, j] = before + mismatch(haplotype, PAD + j - 1, read[i - 1], strand)
            if i:
                inserted[i, j] = min(paired[i - 1, j] + GAP_OPEN, inserted[i - 1, j] + GAP_EXTEND)
            if j:
                deleted[i, j] = min(paired[i, j - 1] + GAP_OPEN, deleted[i, j - 1] + GAP_EXTEND)
    return min(paired[-1, -1], inserted[-1, -1], deleted[-1, -1])


def quick(read, haplotype, strand):
    [cluster], [segment] = np.zeros(1, CLUSTER), np.zeros(1, SEGMENT)
    cluster["pad"], cluster["end"] = PAD, len(haplotype) - 2 * PAD
    cluster["reference"][: len(haplotype)] = encode(haplotype)
    spelt = np.zeros(len(haplotype), HAPLOTYPE_BASE)
    assert spell(cluster, Alleles(np.zeros(1, ALLELE), np.zeros(0, np.uint8)), 0, SCORING, spelt) == len(haplotype)
    segment["length"], segment["anchors"], segment["strand"] = len(read), BOTH, strand
    return compiled_align(segment, encode(read) | QUALITY // 2 << 2, spelt, PAD, SCORING).cost / 100


def without_repeats(rng, length):
    """Bases in which no unit of up to six follows itself, so that no gap can pass for a slip."""
    text = ""
    while len(text) < length:
        text += rng.choice(list("ACGT"))
        if any(text[-n:] == text[-2 * n : -n] for n in range(1, 7)):
            text = text[: -int(rng.integers(1, 3))]
    return text


def converted(text, strand):
    return text.replace("CG", ("TG", "CA")[strand])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_a_read_with_one_gap_or_none_costs_what_the_full_program_finds(seed):
    rng, strand = np.random.default_rng(seed), seed % 2
    haplotype, size, at = without_repeats(rng, 2 * PAD + 44), int(rng.integers(-6, 7)), int(rng.integers(14, 24))
    read = converted(haplotype, strand)[PAD:-PAD]
    read = list(read[:at] + random_bases(max(size, 0), seed) + read[at - min(size, 0) :])
    read[rng.integers(len(read))] = rng.choice(list("ACGT"))
    assert quick("".join(read), haplotype, strand) == pytest.approx(gotoh(read, haplotype, strand), abs=0.2)


@pytest.mark.parametrize("seed", range(10))
def test_a_read_with_two_gaps_never_fits_better_than_the_full_program_finds(seed):
    haplotype = without_repeats(np.random.default_rng(seed), 2 * PAD + 50)
    inner = haplotype[PAD:-PAD]
    read = inner[:14] + inner[17:34] + "T" + inner[34:]
    assert quick(read, haplotype, 0) >= gotoh(read, haplotype, 0) - 0.2 > 2 * GAP_OPEN - 20


def test_a_slip_in_a_long_repeat_costs_less_than_any_gap():
    left, right = (without_repeats(np.random.default_rng(seed), PAD + 15) for seed in (1, 2))
    haplotype = f"{left}G{'A' * 12}C{right}"
    read = haplotype.replace("A" * 12, "A" * 11)[PAD:-PAD]
    assert gotoh(read, haplotype, 0) == pytest.approx(GAP_OPEN, abs=0.3)
    assert quick(read, haplotype, 0) == pytest.approx(SCORING.slips[1, 12] + 2, abs=0.3)
