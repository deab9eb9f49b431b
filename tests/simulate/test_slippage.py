from collections import Counter

import numpy as np
import pysam
import pytest

from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

REPEATS = [("A", 8), ("T", 12), ("A", 20), ("AT", 10)]
STARTS = range(1_000, 21_000, 100)
FLANK = 30


@pytest.fixture
def library(make_reference, make_truth, tmp_path):
    """The reads of a contig with the given texts in it."""

    def make(texts, slippage, depth):
        settings = SimulationSettings(depth=depth, slippage=slippage, converted=False, paralog_share=0)
        simulate_sample(make_reference(22_000, texts), make_truth(), tmp_path / "a.bam", settings=settings)
        return pysam.AlignmentFile(tmp_path / "a.bam")

    return make


def gaps(read):
    """The position of each gap, and the bases that it adds."""
    position = read.reference_start
    for kind, size in read.cigartuples or []:
        if kind in (pysam.CINS, pysam.CDEL):
            yield position, size if kind == pysam.CINS else -size
        position += size * (kind in (pysam.CMATCH, pysam.CDEL))


def slips(file, start, unit, copies):
    """The units that each read spanning a repeat has gained."""
    end = start + len(unit) * copies
    return [
        sum(size for position, size in gaps(read) if start <= position <= end) // len(unit)
        for read in file.fetch("c", start, end)
        if not read.is_unmapped and read.reference_start < start - FLANK and read.reference_end > end + FLANK
    ]


@pytest.mark.parametrize(("slippage", "phreds"), [("pcr-free", [29, 21, 15, 21]), ("pcr", [24, 12, 7, 14])])
@pytest.mark.slow
def test_repeats_slip_by_their_unit_and_length(library, slippage, phreds):
    loci = {start: REPEATS[index % len(REPEATS)] for index, start in enumerate(STARTS)}
    texts = {start - 2: f"GC{unit * copies}CG" for start, (unit, copies) in loci.items()}
    with library(texts, slippage, depth=400) as file:
        found = {start: np.array(slips(file, start, *repeat)) for start, repeat in loci.items()}
    for repeat, phred in zip(REPEATS, phreds, strict=True):
        units = np.concatenate([found[start] for start in loci if loci[start] == repeat])
        expected = len(units) * 10 ** (-phred / 10)
        assert np.count_nonzero(units) == pytest.approx(expected, abs=0.2 * expected + 2 * np.sqrt(expected))
    units = np.concatenate(list(found.values()))
    units = units[units != 0]
    assert 0.55 < np.mean(units < 0) < 0.75
    assert 0.08 < np.mean(abs(units) > 1) < 0.22
    counts = np.array([np.count_nonzero(found[start]) for start in loci if loci[start] == ("A", 20)])
    assert counts.var() > 1.7 * counts.mean()  # one rate for all loci would give at most the mean


@pytest.mark.parametrize(("slippage", "least", "most"), [("heavy", 0, 0), ("pcr-free", 2e-5, 4e-5)])
def test_reads_have_rare_one_base_indels_outside_repeats(library, slippage, least, most):
    with library({0: "ACGTCAGATGC" * 2_000}, slippage, depth=200) as file:
        reads = list(file)
    sizes = Counter(size for read in reads for _, size in gaps(read))
    assert least <= sizes.total() / sum(read.query_alignment_length for read in reads) <= most
    assert set(sizes) == ({-1, 1} if most else set())


def test_an_unknown_slippage_is_refused():
    with pytest.raises(TapwoodError, match="choose one of heavy, pcr, pcr-free"):
        SimulationSettings(slippage="PCR")
