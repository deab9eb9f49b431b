"""Indels in sequence that is a longer repeat, or another one, once bisulfite has converted it."""

import pytest
from builders import Read, random_bases, write_bam, write_fasta
from libraries import call, rows_of

LEFT, RIGHT = random_bases(600, 1) + "CTC", "CTC" + random_bases(600, 2)


def reads_of(haplotype, label, size, gaps):
    """Single reads of 150 bases that cross the middle. `gaps` has the position at which each strand's lack `size`."""
    for strand, change in enumerate(["CT", "GA"]):
        for start in range(len(LEFT) - 60, len(LEFT) - 20, 4):
            before = gaps[strand] - start
            cigar = f"{before}M{size}D{150 - before}M" if size else "150M"
            bases = haplotype[start : start + 150].replace(*change)
            yield Read(f"{label}{strand}.{start}", 16 * strand, start, bases, cigar=cigar)


def called(folder, middle, at, size, gaps, copies, *options):
    bases, at, gaps = LEFT + middle + RIGHT, len(LEFT) + at, [len(LEFT) + gap for gap in gaps]
    variant = bases[:at] + bases[at + size :]
    other = reads_of(variant, "b", size, gaps) if copies == 2 else reads_of(bases, "b", 0, gaps)
    write_fasta(folder / "ref.fa", {"chr1": bases})
    bam = write_bam(folder / "a.bam", {"chr1": bases}, [*reads_of(variant, "a", size, gaps), *other])
    assert call(folder, bam, *options) == 0
    rows = [row for row in rows_of(folder / "a.vcf") if row[4] != "."]
    return [(int(row[1]) - len(LEFT), len(row[3]) - len(row[4]), row[6], row[9][:3]) for row in rows]


@pytest.mark.parametrize("copies", [1, 2])
def test_a_deletion_among_purines_is_called_though_one_strands_gaps_lie_far_away(tmp_path, copies):
    """On OB the whole stretch reads as As, and an aligner puts the gap at its start."""
    middle = "AGGAGAAGAGGAAGAGAGGGAAGAAGGAGAGG" + "GAAA" * 3 + "GGAG"
    [(position, size, verdict, genotype)] = called(tmp_path, middle, 32, 4, (32, 0), copies)
    assert (position, size, verdict, genotype) == (32, 4, "PASS", "1/1" if copies == 2 else "0/1")


def test_a_deletion_is_spanned_by_reads_that_also_fit_its_converted_spellings(tmp_path):
    middle = "TGTATGCATGTGCATATGTGTATGTGTATGCATGTGCATATG"
    assert called(tmp_path, middle, 13, 2, (12, 28), 1) == [(13, 2, "PASS", "0/1")]
