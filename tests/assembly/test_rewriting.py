"""Reads that an aligner clipped get the alignment of the haplotype that they come from."""

from dataclasses import replace

import numpy as np
import pytest
from builders import Read, clipped_at_a_change, random_bases, results_of, write_bam, write_fasta

from tapwood.reads import batches
from tapwood.reads.view import IS_REWRITTEN

BASES = random_bases(3000, 11)
AT = 1500
CHANGES = {
    "a deletion": (140, ""),
    "an insertion": (0, "T" + random_bases(58, 1) + "A"),
    "a replacement": (9, "".join({"A": "C", "C": "A", "G": "T", "T": "G"}[base] for base in BASES[AT : AT + 9])),
}


def result_of(folder, reads, *needs, **settings):
    bam, fasta = write_bam(folder / "r.bam", {"chr1": BASES}, reads), write_fasta(folder / "r.fa", {"chr1": BASES})
    [result] = results_of([bam], fasta, needs, **settings)
    return result


def alignments(result):
    [pileup] = result.pileups
    return pileup.reads.rows


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("methylated", [False, True])
def test_a_read_that_crosses_a_change_is_aligned_on_both_sides(tmp_path, change, methylated):
    lost, gained = CHANGES[change]
    reads = clipped_at_a_change(BASES, AT, lost, gained, methylated)
    rows = alignments(result_of(tmp_path, reads, "pileups"))
    crossing = [before for before in range(12, 140, 3) if 150 - before - len(gained) >= 12]
    expected = {(AT - before, AT + lost + 150 - before - len(gained), 0, 0) for before in crossing}
    assert expected <= {*rows[["start", "end", "left_clip", "right_clip"]].tolist()}


def test_clips_of_foreign_sequence_stay(tmp_path):
    foreign = random_bases(150, 2)
    reads = [
        Read(f"r{n}", 16 * (n % 2), AT - n, BASES[AT - n : AT] + foreign[: 150 - n], f"{n}M{150 - n}S")
        for n in range(60, 130, 4)
    ]
    result = result_of(tmp_path, reads, "pileups", "assemblies")
    assert len(result.assemblies.tiles)
    assert alignments(result)["end"].max() <= AT + 2


def test_clips_that_the_library_has_on_purpose_stay(tmp_path):
    reads = clipped_at_a_change(BASES, AT, *CHANGES["a replacement"])
    rows = alignments(result_of(tmp_path, reads, "pileups", deliberate_clips=(True, True)))
    assert not (rows["flag"] & IS_REWRITTEN).any()


def test_a_deep_pile_gives_the_same_counts_in_one_batch_and_in_many(tmp_path, monkeypatch):
    once = clipped_at_a_change(BASES, AT, *CHANGES["a deletion"], methylated=True)
    reads = [replace(read, name=f"{read.name}.{copy}") for read in once for copy in range(20)]
    whole = result_of(tmp_path, reads, "counts").counts
    monkeypatch.setattr(batches, "BATCH_BYTES", 50_000)
    assert np.array_equal(result_of(tmp_path, reads, "counts").counts.fragments, whole.fragments)
    assert whole.fragments[AT - 1 - whole.reference.origin].sum() == len(reads)


def test_a_poor_read_grows_no_haplotype_that_any_read_would_fit(tmp_path):
    reads = clipped_at_a_change(BASES, AT, *CHANGES["an insertion"])
    poor = [replace(read, name=f"poor{read.name}", quality=[2] * 30 + [35] * 120) for read in reads[::4]]
    haplotypes = result_of(tmp_path, poor, "assemblies").assemblies.haplotypes
    assert haplotypes["end"].any()
    for haplotype in haplotypes:
        assert (haplotype["bases"][haplotype["first"] : haplotype["end"]] != 15).all()
