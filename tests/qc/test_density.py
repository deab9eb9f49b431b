"""Depth and β by the density of CpGs, and the warnings of reads that an aligner lost."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from builders import edited, fragment, random_bases, tapwood, write_bam, write_fasta

STARTS, ISLAND_BASES = range(2000, 38_000, 3000), 1000


def genome():
    """One CpG in 100 bases, and twelve islands."""
    bases, rng = random_bases(40_000, 1, without_cpg=True), np.random.default_rng(2)
    for at in range(50, len(bases), 100):
        bases = edited(bases, at, "CG")
    for start in STARTS:
        bases = edited(bases, start, "".join(rng.permutation(["CG"] * 180 + list("ACATTAGG") * 80))[:ISLAND_BASES])
    return bases


def summary_of(folder, beta_of_island, kept):
    """`kept` gives the chance that a molecule of an island is read, from whether it is methylated there."""
    bases, rng, reads = genome(), np.random.default_rng(3), []
    betas = np.full(len(bases), 0.7)
    for island, first in enumerate(STARTS):
        betas[first - 150 : first + ISLAND_BASES + 150] = beta_of_island(island)
    for number, start in enumerate(rng.integers(1, len(bases) - 201, 8000).tolist()):
        is_methylated, is_top = rng.random() < betas[start - 1 : start + 201], number % 2 == 0
        is_in_island = any(first - 150 < start < first + ISLAND_BASES - 50 for first in STARTS)
        if not is_in_island or rng.random() < kept(is_methylated[100]):
            letters = list(bases[start - 1 : start + 201])
            for cpg in re.finditer("CG", bases[start - 1 : start + 201]):
                letters[cpg.start() + (not is_top)] = ("CT" if is_top else "GA")[int(is_methylated[cpg.start()])]
            reads += fragment(str(number), edited(bases, start - 1, "".join(letters)), start, start + 200, is_top)
    return qc_of(folder, bases, reads)


def qc_of(folder, bases, reads):
    reads[0] = replace(reads[0], flag=reads[0].flag | 1024)
    bam, fasta = write_bam(folder / "a.bam", {"chr1": bases}, reads), write_fasta(folder / "a.fa", {"chr1": bases})
    assert tapwood("qc", bam, "-r", fasta, "--json", folder / "a.json") == 0
    return json.loads((folder / "a.json").read_text())


def test_each_class_has_the_cpgs_the_depth_and_the_beta_of_a_naive_count(tmp_path):
    summary, bases = summary_of(tmp_path, lambda _: 0.3, lambda _: 1), genome()
    cpgs = [at for at in range(len(bases)) if bases.startswith("CG", at)]
    densities = [bases[max(at - 100, 0) : at + 101].count("CG") // 2 for at in cpgs]
    figures = summary["cpg_density"]
    assert figures["cpgs"] == np.histogram(densities, [0, 3, 7, 10, 13, 100])[0].tolist()
    assert (figures["depth"][0], figures["depth"][4]) == pytest.approx((40, 40), abs=1.5)
    assert (figures["beta"][0], figures["beta"][4]) == pytest.approx((0.7, 0.3), abs=0.03)
    assert (summary["status"], figures["missing"]) == ("pass", [None] * 5)


@pytest.mark.parametrize(
    ("beta_of_island", "kept", "missing"),
    [
        (lambda _: 0.5, lambda is_methylated: 0.4 if is_methylated else 1, 0.3),
        (lambda island: 0.6 * (island % 3 == 0), lambda is_methylated: 0.35 if is_methylated else 0.8, 0.34),
        (lambda island: 0.6 * (island % 3 == 0), lambda _: 0.6, None),
        (lambda _: 0, lambda _: 0.5, None),
        (lambda _: 0.7, lambda _: 0.6, None),
    ],
    ids=["lost", "lost beside GC bias", "GC bias", "unmethylated islands", "methylated throughout"],
)
@pytest.mark.slow
def test_missing_methylated_molecules_are_told_from_gc_bias(tmp_path, beta_of_island, kept, missing):
    summary = summary_of(tmp_path, beta_of_island, kept)
    assert summary["cpg_density"]["missing"][4] == (missing and pytest.approx(missing, abs=0.06))
    assert any("methylated molecules are missing" in reason for reason in summary["reasons"]) == bool(missing)


@pytest.mark.parametrize("most_conversions", [100, 6])
@pytest.mark.slow
def test_an_unevenly_covered_library_is_judged_by_its_reads_and_not_by_its_depth(tmp_path, most_conversions):
    """Islands are shallow and half methylated. The aligner keeps no read with more than so many conversions."""
    bases, rng, reads = genome(), np.random.default_rng(5), []
    shares = rng.uniform(0.1, 1, len(bases) // 500)
    for number, start in enumerate(rng.integers(0, len(bases) - 100, 40_000).tolist()):
        cpgs = bases[start : start + 100].count("CG")
        is_methylated = rng.random() < (0.5 if any(-500 < start - first < 1500 for first in STARTS) else 0.9)
        is_in_island = any(0 < start - first < ISLAND_BASES for first in STARTS)
        if rng.random() < shares[start // 500] / (1 + is_in_island) and cpgs * is_methylated <= most_conversions:
            read = fragment(str(number), bases, start, start + 100, number % 2 == 0, is_methylated)[number % 2]
            reads.append(replace(read, flag=read.flag & 16))
    summary = qc_of(tmp_path, bases, reads)
    assert summary["cpg_density"]["missing"] == [None] * 5
    assert summary["cpg_density"]["depth"][4] < 0.7 * summary["cpg_density"]["depth"][0]
    assert any(summary["cpg_density"]["lost_reads"]) == (most_conversions == 6)
    assert any("methylated molecules are missing" in reason for reason in summary["reasons"]) == (most_conversions == 6)


@pytest.mark.parametrize(
    ("name", "mapq", "in_reference", "warns"),
    [
        ("chr1_KI270762v1_alt", 0, True, True),
        ("HLA-A*01:01:01:01", 0, False, True),
        ("listed", 0, True, True),
        ("chr1_KI270762v1_alt", 60, True, False),
        ("chrUn_KI270302v1", 0, True, False),
    ],
)
def test_reads_that_an_alternate_contig_made_ambiguous_are_warned_of(tmp_path, caplog, name, mapq, in_reference, warns):
    bases = random_bases(3000, 4)
    contigs = {"chr1": bases, name: bases[:1000]}
    reads = [read for at in range(0, 2700, 10) for read in fragment(str(at), bases, at, at + 250, at % 20 == 0)]
    copies = [read for at in range(5, 700, 10) for read in fragment(str(at), bases, at, at + 250)]
    bam = write_bam(tmp_path / "a.bam", contigs, reads + [replace(read, contig=name, mapq=mapq) for read in copies])
    fasta = write_fasta(tmp_path / "a.fa", contigs if in_reference else {"chr1": bases})
    (tmp_path / "a.fa.alt").write_text("listed\t0\tchr1\t1\t60\t1000M\t*\t0\t0\t*\t*\n")
    assert tapwood("call", bam, "-r", fasta, "-o", tmp_path / "a.vcf", "-l", "chr1") == 0
    assert (f"reads on ALT, HLA or patch contigs ({name}) have MAPQ 0" in caplog.text) == warns
