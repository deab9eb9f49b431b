"""Linkage joins the two reads of a fragment, and no others."""

import pytest
from builders import Read, edited, evidence_of, pair, random_bases, write_bam, write_fasta

BASES = random_bases(1_000, 3, without_cpg=True)
SNV, MARKER, DELETION = 400, 600, 420
OTHER = edited(edited(BASES, SNV, "TA"[BASES[SNV] in "CT"]), MARKER, "TA"[BASES[MARKER] in "CT"])


def fragment(name, start, is_other):
    """Read 1 covers the SNV and the deletion, and read 2 the marker. One haplotype has all three."""
    bases = OTHER if is_other else BASES
    one = Read(name, 99, start, bases[start : start + 100])
    if is_other:
        one.bases = bases[start:DELETION] + bases[DELETION + 3 : start + 103]
        one.cigar = f"{DELETION - start}M3D{start + 100 - DELETION}M"
    return pair(one, Read(name, 147, start + 200, bases[start + 200 : start + 300]))


@pytest.mark.parametrize("arrangement", ["one file", "a file a lane", "a file a mate", "stale mate positions"])
def test_fragments_that_share_a_name_are_told_apart(tmp_path, arrangement):
    lanes = [[read for n in range(10) for read in fragment(f"{n}", 350 + 2 * n + lane, lane)] for lane in (0, 1)]
    reads = lanes[0] + lanes[1]
    files = {"a file a lane": lanes, "a file a mate": [reads[::2], reads[1::2]]}.get(arrangement, [reads])
    if arrangement == "stale mate positions":  # Namesakes cannot be paired then, so only the mates are tested.
        for number, read in enumerate(reads):
            read.name, read.mate_start = f"{number // 2}", read.mate_start - 5
    bams = [write_bam(tmp_path / f"{n}.bam", {"chr1": BASES}, some) for n, some in enumerate(files)]
    [(_, evidence)] = evidence_of(bams, write_fasta(tmp_path / "ref.fa", {"chr1": BASES}))
    fields = ["linked", "most_discordant", "refs_opposite", "alts_alongside"]
    assert evidence.alleles.rows[fields].tolist() == [(1, 0, 10, 10), (1, 0, 10, 10), (2, 0, 10, 10)]
