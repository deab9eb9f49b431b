"""Methylated and unmethylated molecules come through either aligner alike, as valid SAM."""

from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import edited, random_bases, write_fasta
from fastq_lanes import both_aligners, paired, run
from libraries import mirror

ISLAND = "".join(np.random.default_rng(1).choice(["CG", "A", "C", "G", "T"], 500, p=[0.25, 0.15, 0.22, 0.22, 0.16]))
"""About 22 CpGs in 100 bases."""
REPEAT = random_bases(600, 4)
GENOME = random_bases(1000, 2) + ISLAND + random_bases(3000, 3) + REPEAT + "N" * 300 + REPEAT.replace("CG", "TG")
"""The repeat's copies differ only where conversion could make them differ."""


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), {"chr1": GENOME})


def molecule(name, start, size=200, is_top=True, is_methylated=False, length=100):
    """The titles and bases of read 1 and read 2."""
    flanked = GENOME[start - 1 : start + size + 1]
    strand = flanked if is_top else mirror(flanked)
    bases = (strand.replace("CG", "TG") if is_methylated else strand)[1:-1]
    return [(name, bases[:length]), (name, mirror(bases)[:length])]


def twins(starts, length=100):
    """At each start, on alternate strands, an unmethylated molecule and a methylated one."""
    return [
        molecule(f"{'um'[is_methylated]}{start}", start, 200, n % 2, is_methylated, length)
        for n, start in enumerate(starts)
        for is_methylated in (False, True)
    ]


@pytest.mark.parametrize("mates", [2, 1])
@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.slow
@both_aligners
def test_an_islands_molecules_are_placed_whole_with_one_mapq_whatever_their_methylation(mates, is_reversed, aligner):
    starts = [*range(900, 1600, 7), *range(4400, 5000, 13)]
    found, _ = run(
        paired([reads[::-1] if is_reversed else reads for reads in twins(starts, 60)])[:mates],
        mark=False,
        aligner=aligner,
    )
    for start in starts:
        unmethylated, methylated = (found[f"{state}{start}"] for state in "um")
        assert [read.mapping_quality for read in unmethylated] == [read.mapping_quality for read in methylated]
        for read in (*unmethylated, *methylated) * (start < 2000):
            assert (read.reference_start, read.cigarstring) == (start + 140 * read.is_reverse, "60M")
            assert read.mapping_quality >= 30
    assert {read.mapping_quality for read in found["u4751"]} == {0}


@both_aligners
def test_molecules_converted_on_the_other_strand_are_kept_with_the_bases_that_were_read(aligner):
    odd = molecule("odd", 1200, is_methylated=True)[::-1]
    found, _ = run(paired([*twins(range(900, 1600, 20)), odd]), aligner=aligner)
    assert [(read.flag & ~1024, read.reference_start, read.cigarstring) for read in found["odd"]] == [
        (83, 1300, "100M"),
        (163, 1200, "100M"),
    ]
    assert [read.get_forward_sequence() for read in found["odd"]] == [bases for _, bases in odd]
    assert found["u1200"][0].query_sequence == GENOME[1200:1300]


@both_aligners
def test_a_pair_is_proper_from_the_shortest_fragment_to_the_longest_amplicon(aligner):
    sizes = 35, 100, 167, 334, 900, 1900, 3000
    found, _ = run(paired([molecule(f"x{size}", 1100, size, is_methylated=True) for size in sizes]), aligner=aligner)
    assert [(found[f"x{size}"][0].template_length, found[f"x{size}"][1].is_proper_pair) for size in sizes] == [
        (size, size < 2000) for size in sizes
    ]


@both_aligners
def test_samtools_finds_nothing_to_mend(aligner):
    (_, first), (_, second) = molecule("", 1100, 300, False, True)
    odd = {
        "gaps": (first[:50] + first[54:], second[:40] + "TTA" + second[40:]),
        "clips": (random_bases(20, 7) + first[20:], edited(second[:80], 30, "N") + random_bases(20, 8)),
        "lone": ("G" * 100, second),
        "apart": (first, mirror(GENOME[4000:4100])),
        "junk": ("N" * 100, random_bases(100, 9)),
    }
    found, _ = run(
        paired([[(name, bases) for bases in reads] for name, reads in odd.items()]), mark=False, aligner=aligner
    )
    assert {name: [read.flag for read in reads] for name, reads in found.items()} == {
        "gaps": [83, 163],
        "clips": [83, 163],
        "lone": [69, 137],
        "apart": [113, 177],
        "junk": [77, 141],
    }
    assert [read.reference_start for read in found["lone"]] == [1100, 1100]
    for read in (read for reads in found.values() for read in reads if read.is_mapped):
        pairs = read.get_aligned_pairs(matches_only=True)
        gaps = sum(length for kind, length in read.cigartuples if kind in (pysam.CINS, pysam.CDEL))
        assert read.get_tag("NM") == gaps + sum(read.query_sequence[at] != GENOME[to] for at, to in pairs)
    pysam.sort("-n", "-o", "names.bam", "s.bam")
    pysam.fixmate("names.bam", "fixed.bam")
    assert [line.split("\t")[:11] for line in pysam.view("fixed.bam").splitlines()] == [
        line.split("\t")[:11] for line in pysam.view("names.bam").splitlines()
    ]
