from collections import Counter

import numpy as np
import oracle
import pysam
import pytest
from builders import (
    Read,
    alts_of,
    edited,
    evidence_of,
    molecules,
    pair,
    random_bases,
    random_reads,
    snv_sites,
    write_bam,
    write_fasta,
)

from tapwood.evidence import layout
from tapwood.evidence.layout import unpack
from tapwood.genome.bases import LETTERS, decode
from tapwood.reads import batches

COUNTS = [name for name in layout.CPG_COUNTS.names if name not in ("position", "ref")]
PLAIN = edited(random_bases(300, without_cpg=True), 98, "AACGTT")  # one CpG, at 100


def parse(tmp_path, bases, reads, **settings):
    bam = write_bam(tmp_path / "reads.bam", {"chr1": bases}, reads)
    ((_, evidence),) = evidence_of([bam], write_fasta(tmp_path / "ref.fa", {"chr1": bases}), **settings)
    return evidence


def assert_equals_oracle(windows, found, bases, skipped=range(0)):
    covering, reference_cpgs = oracle.by_position(found), set()
    for window, evidence in windows:
        for cpg in evidence.cpgs:
            for side in range(2 * (int(cpg["position"]) not in skipped)):
                counts = Counter({name: cpg[name][side] for name in COUNTS})
                assert counts == oracle.cpg_counts(covering, cpg["position"], side), (cpg["position"], side)
        reference_cpgs |= {at for at in evidence.cpgs["position"].tolist() if bases[at : at + 2] == "CG"}
        for site, words in snv_sites(evidence):
            at = site["position"]
            fields = (layout.STRAND, layout.QUALITY, layout.BEFORE, layout.BASE, layout.AFTER)
            observed = Counter(tuple(unpack(int(word), field) for field in fields) for word in words)
            assert int(at) in skipped or observed == Counter(
                (strand, min(shown[at][1], 63), *(LETTERS.index(shown.get(at + step, "N")[0]) for step in (-1, 0, 1)))
                for strand, shown in covering[at]
            ), (window.start, at)
            assert site["counts"].sum() == len(words)
    covered = {at - side for at, seen in covering.items() for side in range(2) if seen and at >= side}
    assert reference_cpgs == {at for at in covered if bases[at : at + 2] == "CG"}


@pytest.mark.parametrize(
    ("seed", "masks", "min_baseq", "convention"),
    [
        (1, ((0, 0, 0, 0), (0, 0, 0, 0)), 10, "standard"),
        (2, ((3, 0, 8, 5), (0, 6, 14, 2)), 10, "standard"),
        (3, ((200, 0, 0, 0), (0, 0, 1, 200)), 0, "reversed"),
    ],
)
def test_random_reads_pile_up_as_in_pysam(tmp_path, seed, masks, min_baseq, convention):
    bases = "CG" + random_bases(2000, seed) + "CG"
    bam = write_bam(tmp_path / "reads.bam", {"chr1": bases}, random_reads(bases, 400, seed))
    fasta = write_fasta(tmp_path / "ref.fa", {"chr1": bases})
    settings = {"mask_ot": masks[0], "mask_ob": masks[1], "min_baseq": min_baseq, "strand_convention": convention}
    windows = evidence_of([bam], fasta, **settings)
    assert len(windows[0][1].sites) > 50
    assert_equals_oracle(
        windows, oracle.fragments(bam, "chr1", bases, min_baseq, masks, convention == "reversed"), bases
    )


@pytest.mark.slow
def test_real_reads_pile_up_as_in_pysam(real_data):
    bam, fasta = real_data / "taps-mouse-lambda/reads.bam", real_data / "taps-mouse-lambda/ref.fa.gz"
    contig = "bacteriophage_lambda_CpG"
    with pysam.FastaFile(str(fasta)) as file:
        bases = file.fetch(contig)
    options = {"window_bytes": 1, "include_flags": 3}  # the oracle places no unmapped read
    windows = [entry for entry in evidence_of([bam], fasta, **options) if entry[0].contig == contig]
    assert len(windows) > 1
    # Reads that run past the end of this circle are clipped, and so aligned anew.
    assert_equals_oracle(windows, oracle.fragments(bam, contig, bases, flagged=True), bases, range(48_300, 48_502))


@pytest.mark.parametrize(
    ("qualities", "expected"), [((30, 20), "converted"), ((20, 30), "unconverted"), ((30, 30), "converted")]
)
def test_overlapping_mates_count_once_by_the_better_base_and_read_1_on_a_tie(tmp_path, qualities, expected):
    first = Read("a", 99, 60, edited(PLAIN, 100, "T")[60:130], quality=qualities[0])
    second = Read("a", 147, 90, PLAIN[90:140], quality=qualities[1])
    (cpg,) = parse(tmp_path, PLAIN, pair(first, second)).cpgs
    assert (cpg["coverage"][0], cpg[expected][0]) == (1, 1)


def test_a_five_prime_mask_holds_for_the_mate_and_a_three_prime_mask_does_not(tmp_path):
    reads = pair(Read("a", 99, 98, PLAIN[98:150]), Read("a", 147, 90, PLAIN[90:170]))
    assert parse(tmp_path, PLAIN, reads, mask_ot=(3, 0, 0, 0)).cpgs[0]["masked"][0] == 1
    assert parse(tmp_path, PLAIN, reads, mask_ot=(2, 0, 0, 0)).cpgs[0]["unconverted"][0] == 1
    assert parse(tmp_path, PLAIN, reads, mask_ot=(0, 0, 0, 30)).cpgs[0]["unconverted"][0] == 1


def test_masks_leave_variant_evidence(tmp_path):
    reads = molecules(edited(PLAIN, 100, "T"), 5)
    (site,) = parse(tmp_path, PLAIN, reads, mask_ot=(250, 0, 0, 0), mask_ob=(250, 0, 0, 0)).sites
    assert site["counts"][:, LETTERS.index("T")].tolist() == [5, 5]


def test_an_observation_describes_its_read(tmp_path):
    variant = edited(edited(PLAIN, 100, "A"), 110, "C" if PLAIN[110] == "A" else "A")
    bases = "TTTT" + variant[90:105] + variant[107:130]
    reads = [Read(name, 16, 90, bases, "4S15M2D23M", mapq=255, quality=33) for name in "ab"]
    evidence = parse(tmp_path, PLAIN, reads)
    assert [site["position"] for site, _ in snv_sites(evidence)] == [100, 110]
    names = ["TO_END", "TO_CLIP", "TO_INDEL", "IS_CLIPPED", "INDELS", "MISMATCHES", "IS_REVERSE", "CYCLE", "MAPQ"]
    values = [unpack(int(evidence.observations.words[0]), getattr(layout, name)) for name in names]
    assert values == [10, 10, 4, 1, 1, 1, 1, 27 * 16 // 42, 30]


@pytest.mark.parametrize(("size", "after"), [(4, 40), (60, 20)])
def test_a_read_is_not_described_as_noisy_at_its_own_deletion(tmp_path, size, after):
    bases = PLAIN[130:150] + PLAIN[150 + size : 150 + size + after]
    evidence = parse(tmp_path, PLAIN, [Read(name, 16, 130, bases, f"20M{size}D{after}M") for name in "abcd"])
    names = ["BASE", "TO_INDEL", "IS_CLIPPED", "INDELS", "MISMATCHES", "STRAYS", "WRONG_STRAND", "POOR_BASES"]
    found = [unpack(evidence.observations.words, getattr(layout, name)).tolist() for name in names]
    assert found == [[value] * 4 for value in (layout.ALT, 0, 0, 1, 0, 0, 0, 0)]


def test_conversion_is_no_mismatch_and_the_other_strands_is_counted_apart(tmp_path):
    bases = edited(edited(PLAIN, 110, "ACGA"), 120, "ACGA")
    shown = edited(edited(edited(bases, 98, "T"), 100, "T"), 112, "A")  # a variant, a conversion, and OB's conversion
    evidence = parse(tmp_path, bases, [Read(name, 0, 80, shown[80:130]) for name in "ab"])
    assert evidence.sites["position"].tolist() == [98, 112]
    assert unpack(evidence.observations.words, layout.MISMATCHES).tolist() == [0, 0, 1, 1]
    assert unpack(evidence.observations.words, layout.WRONG_STRAND).tolist() == [1, 1, 0, 0]


def test_a_cigar_too_long_for_its_record_is_read_from_the_cg_tag(tmp_path):
    bases = "CG" * 35_000
    read = Read("long", 0, 0, "T" * 34_000, "1M1D" * 33_999 + "1M", tags=[("XZ", "text"), ("XI", 7)])
    bam = write_bam(tmp_path / "reads.bam", {"chr1": bases}, [read])
    windows = evidence_of([bam], write_fasta(tmp_path / "ref.fa", {"chr1": bases}))
    assert sum(evidence.cpgs["converted"][:, 0].sum() for _, evidence in windows) == 34_000


def test_reads_without_bases_and_placed_unmapped_reads_are_skipped(tmp_path):
    reads = [Read("a", 0, 80, None, "50M"), Read("b", 4, 80, PLAIN[80:130]), Read("c", 0, 80, PLAIN[80:130])]
    assert parse(tmp_path, PLAIN, reads, exclude_flags=0).cpgs[0]["coverage"].tolist() == [1, 1]


def test_two_sequencer_lanes_may_use_one_name(tmp_path):
    reads = pair(Read("a", 99, 60, PLAIN[60:130]), Read("a", 147, 95, PLAIN[95:165]))
    reads += pair(Read("a", 99, 70, PLAIN[70:105]), Read("a", 147, 80, PLAIN[80:99]))
    assert parse(tmp_path, PLAIN, reads).cpgs[0]["coverage"].tolist() == [2, 2]


def test_the_cap_limits_observations_but_not_counts_and_draws_evenly(tmp_path):
    unusable = [Read(f"zero{number}", 0, 50, PLAIN[50:150], mapq=0) for number in range(500)]
    evidence = parse(tmp_path, PLAIN, molecules(edited(PLAIN, 100, "A"), 1000) + unusable, max_coverage=400)
    assert (evidence.sites["counts"].sum(), evidence.cpgs[0]["coverage"][0]) == (2000, 2000)
    assert len(evidence.observations.words) == 400
    assert 160 < unpack(evidence.observations.words, layout.STRAND).sum() < 240


def test_a_pile_too_deep_for_one_batch_gives_the_same_evidence(tmp_path, monkeypatch):
    bases = random_bases(400)
    reads = random_reads(bases, 1500, seed=4)
    whole = parse(tmp_path, bases, reads, max_coverage=50)
    monkeypatch.setattr(batches, "SLAB_BYTES", 1000)
    monkeypatch.setattr(batches, "BATCH_BYTES", 100_000)
    split = parse(tmp_path, bases, reads, max_coverage=50)
    assert len(whole.sites) > 5
    for name in ("sites", "cpgs"):
        assert np.array_equal(getattr(whole, name), getattr(split, name))
    assert sorted(zip(whole.observations.words, whole.fragment_ids, strict=True)) == sorted(
        zip(split.observations.words, split.fragment_ids, strict=True)
    )


def test_the_gate_drops_methylation_and_single_errors_and_keeps_variants(tmp_path):
    def gated(*reads):
        return alts_of(parse(tmp_path, PLAIN, [read for some in reads for read in some]))

    background, transition = molecules(PLAIN, 15, methylated=0.8), edited(PLAIN, 100, "T")
    assert gated(background) == []
    assert gated(background, molecules(edited(PLAIN, 102, "A"), 1, strands="T", label="x")) == []
    assert gated(background, molecules(transition, 2, strands="B")) == [(100, "T")]
    assert gated(molecules(transition, 1, strands="B"), molecules(PLAIN, 3)) == [(100, "T")]


def test_a_site_has_a_row_for_each_allele_with_its_reference_span(tmp_path):
    shown = [(100, "T"), (100, "A"), (120, "C" if PLAIN[120] == "A" else "A")]
    evidence = parse(
        tmp_path, PLAIN, [r for n, a in enumerate(shown) for r in molecules(edited(PLAIN, *a), 4, label=n)]
    )
    rows, bases = evidence.alleles
    assert alts_of(evidence) == sorted(shown)
    assert [decode(bases[row["ref"] :][: row["span"]]) for row in rows] == ["C", "C", PLAIN[120]]
    assert evidence.sites[["first_allele", "alleles"]].tolist() == [(0, 2), (2, 1)]
    assert rows["site"].tolist() == [0, 0, 1]


def test_evidence_says_which_fragment_showed_which_allele_across_mates_and_windows(tmp_path):
    bases = edited(edited(random_bases(40_000, without_cpg=True), 19_900, "A"), 20_200, "A")
    haplotypes = edited(bases, 19_900, "T"), edited(bases, 20_200, "C")
    reads = []
    for number in range(12):
        own, starts = haplotypes[number % 2], (19_850 + number, 20_150 + number)
        reads += pair(
            *(Read(f"f{number}", flag, at, own[at : at + 80]) for flag, at in zip((99, 147), starts, strict=True))
        )
    reads.append(Read("earlier", 0, 100, bases[100:150]))
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    windows = [found for _, found in evidence_of([bam], fasta, window_bytes=1) if len(found.sites)]
    assert [found.sites["position"].tolist() for found in windows] == [[19_900, 20_200]] * 2  # as markers too
    left, right = (
        dict(zip(w.fragment_ids[own], decode(unpack(w.observations.words[own], layout.BASE)), strict=True))
        for w, own in zip(windows, (slice(12), slice(12, None)), strict=True)
    )
    assert Counter(left[fragment] + right[fragment] for fragment in left) == {"TA": 6, "AC": 6}


def test_callable_runs_are_the_positions_with_enough_fragments(tmp_path):
    bases = random_bases(2000, 5)
    bam = write_bam(tmp_path / "reads.bam", {"chr1": bases}, random_reads(bases, 200, 5))
    ((_, evidence),) = evidence_of([bam], write_fasta(tmp_path / "ref.fa", {"chr1": bases}), callable_depth=6)
    covering = oracle.by_position(oracle.fragments(bam, "chr1", bases))
    assert len(evidence.callable_runs) > 10
    assert [at for run in evidence.callable_runs for at in range(*run)] == sorted(
        at for at, seen in covering.items() if len(seen) >= 6
    )
