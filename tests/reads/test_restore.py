"""What an aligner clipped, left unmapped or would not call a proper pair is counted, and what it rightly cut is not."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pysam
import pytest
from builders import (
    Read,
    as_duplicates,
    clipped,
    edited,
    evidence_of,
    fragment,
    half_mapped,
    lines_of,
    mistreated_reads,
    pair,
    random_bases,
    results_of,
    tapwood,
    write_bam,
    write_fasta,
)

from tapwood.reads import batches
from tapwood.reads.filter import READ_COUNTS

BASES = random_bases(3000, 5)
ADAPTER = "AGATCGGAAGAGCACACGTCTGAACTCCAG"


def parsed(folder, reads, bases=BASES, **options):
    """The counts by position, strand and base, and the counts of reads by name."""
    bam, fasta = write_bam(folder / "a.bam", {"chr1": bases}, reads), write_fasta(folder / "ref.fa", {"chr1": bases})
    counts, read_counts = np.zeros((len(bases), 2, 4), int), 0
    for result in results_of([bam], fasta, ("counts", "read_counts"), **options):
        start, end, origin = result.window.start, result.window.end, result.counts.reference.origin
        counts[start:end] = result.counts.fragments[start - origin : end - origin]
        read_counts += result.read_counts
    return counts, {name: count for name, count in zip(READ_COUNTS, read_counts.tolist(), strict=True) if count}


def covered(folder, reads, **options):
    """The start and the end of each run of positions that has a base."""
    is_covered = parsed(folder, reads, **options)[0].any(axis=(1, 2))
    return np.flatnonzero(np.diff(is_covered, prepend=False, append=False)).tolist()


def other(base):
    """A transversion, which no conversion explains."""
    return dict(zip("ACGT", "CATG", strict=True))[base]


def with_errors(read, *offsets):
    return replace(read, bases="".join(other(base) if at in offsets else base for at, base in enumerate(read.bases)))


def called(folder, reads, bases, *options):
    """The passing variants, and the corrected counts of methylated and unmethylated fragments by position."""
    bam, fasta = write_bam(folder / "a.bam", {"chr1": bases}, reads), write_fasta(folder / "ref.fa", {"chr1": bases})
    outputs = "-o", folder / "a.vcf", "--variants-only", "--format", f"bismark={folder / 'a.cov'}"
    assert tapwood("call", bam, "-r", fasta, *outputs, *options) == 0
    rows = [line.split("\t") for line in lines_of(folder / "a.cov")]
    variants = [(int(cells[1]) - 1, cells[4], cells[9][:3]) for cells in map(str.split, lines_of(folder / "a.vcf"))]
    return variants, {int(row[1]) - 1: (int(row[4]), int(row[5])) for row in rows}


@pytest.mark.parametrize("how", ["one window", "a window a tile", "a temporary file"])
@pytest.mark.slow
def test_mistreated_reads_give_the_evidence_of_well_aligned_ones(tmp_path, how):
    bases = random_bases(38_000, 1)
    fasta, (right, wrong) = write_fasta(tmp_path / "ref.fa", {"chr1": bases}), mistreated_reads(bases, 3000, 1)
    options = {"window_bytes": 1 if how == "a window a tile" else 1 << 22, "mask_ot": (3, 1, 6, 0)}
    with mock.patch.object(batches, "BATCH_BYTES", 1 << (19 if how == "a temporary file" else 30)):
        expected, found = (
            evidence_of([write_bam(tmp_path / f"{name}.bam", {"chr1": bases}, reads)], fasta, "counts", **options)
            for name, reads in (("right", right), ("wrong", wrong))
        )
    assert len(found) == (3 if how == "a window a tile" else 1)
    for (_, one), (_, another) in zip(found, expected, strict=True):
        assert np.array_equal(one.counts.fragments, another.counts.fragments)
        assert np.array_equal(one.cpgs, another.cpgs)
    counts = dict(zip(READ_COUNTS, sum(result.read_counts for _, result in found).tolist(), strict=True))
    assert (counts["used"], counts["unmapped"], counts["other flags"]) == (len(wrong), 0, 0)
    assert counts["placed"] == sum(read.cigar == "*" for read in wrong)
    assert counts["unclipped"] == sum("S" in read.cigar for read in wrong)


def test_a_read_is_restored_into_a_region_that_its_record_lies_far_from(tmp_path):
    forward, reverse = fragment("a", BASES, 1000, 1800)
    for anchor, lost, at in ((forward, reverse, 1799), (reverse, forward, 1000)):
        counts, _ = parsed(tmp_path, half_mapped(anchor, lost), regions=[f"chr1:{at + 1}"])
        assert counts[at].sum() == 1


@pytest.mark.parametrize("methylated", [False, True])
def test_a_clip_ends_at_the_same_base_whatever_its_methylation(tmp_path, methylated):
    bases = edited(BASES, 500, "CGGACGTTCGACGATCGTAC")
    forward, reverse = fragment("a", bases, 500, 800, methylated=methylated)
    for errors, start in (((), 500), ((2,), 500), ((2, 6), 500), ((2, 3, 6), 507), ((18, 19, 20, 21, 22, 23), 524)):
        reads = pair(clipped(with_errors(forward, *errors), left=24), reverse)
        assert covered(tmp_path, reads, bases=bases) == [start, 600, 700, 800]


def test_conversion_outside_cpgs_is_allowed_for_only_in_a_library_that_has_it(tmp_path):
    bases = edited(BASES, 500, "CACACTCACACT")
    read = clipped(Read("a", 0, 500, edited(bases, 500, "TATATTTATATT")[500:600]), left=11)
    assert covered(tmp_path, [read], bases=bases) == [511, 600]
    assert covered(tmp_path, [read], bases=bases, converts_outside_cpgs=True) == [500, 600]


def test_a_breakpoint_and_the_end_of_a_contig_stay_clipped(tmp_path):
    joined = Read("a", 0, 500, BASES[500:560] + other(BASES[560]) + BASES[2001:2040], "60M40S")
    overhanging = Read("b", 0, 3, "AC" + BASES[:80], "5S77M")
    assert covered(tmp_path, [joined, overhanging]) == [0, 80, 500, 560]


def test_an_adapter_stays_clipped_even_where_it_resembles_the_reference(tmp_path):
    bases = edited(BASES, 560, "T" + ADAPTER[1:])
    forward, reverse = fragment("a", bases, 500, 560)
    forward = replace(forward, bases=forward.bases + ADAPTER, cigar="60M30S")
    assert covered(tmp_path, pair(forward, reverse), bases=bases) == [500, 560]
    assert covered(tmp_path, half_mapped(reverse, forward), bases=bases) == [500, 560]
    single = Read("b", 0, 500, bases[500:560] + ADAPTER[:3], "60M3S")
    assert covered(tmp_path, [single], bases=bases) == [500, 560]


@pytest.mark.parametrize(
    ("under", "barcode", "anywhere"), [("TG", "CA", False), ("CG", "GA", False), ("AC", "GT", True)]
)
def test_a_barcode_stays_clipped_though_its_last_base_looks_converted(tmp_path, under, barcode, anywhere):
    bases = edited(BASES, 490, "A" * 8 + under + "CATG")
    read = Read("a", 0, 500, "C" * 8 + barcode + bases[500:560], "10S60M")
    assert covered(tmp_path, [read], bases=bases, converts_outside_cpgs=anywhere) == [500, 560]


def test_an_adapter_stays_clipped_that_looks_like_the_other_strands_conversion(tmp_path):
    bases = edited(BASES, 559, "CGG" + "".join(map(other, ADAPTER[2:])))
    assert covered(tmp_path, [Read("a", 0, 500, bases[500:560] + ADAPTER, "60M30S")], bases=bases) == [500, 560]


def test_a_barcode_that_nearly_fits_stays_clipped_where_conversion_cannot_be_the_cause(tmp_path):
    bases = edited(BASES, 492, "GAAAAGAGT")
    assert covered(tmp_path, [Read("a", 0, 500, "GAAAGGAT" + bases[500:560], "8S60M")], bases=bases) == [500, 560]


def test_a_methylated_cpg_beside_a_barcode_is_restored(tmp_path):
    bases = edited(BASES, 490, "A" * 10 + "CGG")
    read = Read("a", 0, 501, "C" * 10 + "T" + bases[501:560], "11S59M")
    assert covered(tmp_path, [read], bases=bases) == [500, 560]


def test_what_lies_past_an_indel_stays_clipped(tmp_path):
    forward, reverse = fragment("a", BASES[:760] + BASES[767:], 500, 800)
    assert covered(tmp_path, half_mapped(forward, reverse))[:3] == [500, 600, 700]
    assert covered(tmp_path, half_mapped(forward, reverse))[3] == pytest.approx(760, abs=2)


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (lambda one, two: (one, two), {"used": 2, "placed": 1}),
        (lambda one, two: (one, with_errors(two, 10, 50, 90)), {"used": 2, "placed": 1}),
        (lambda one, two: (one, with_errors(two, *range(5, 100, 15))), {"unmapped": 1, "other flags": 1}),
        (lambda one, two: (one, replace(two, bases=BASES[2000:2100])), {"unmapped": 1, "other flags": 1}),
        (lambda one, two: (one, replace(two, bases="N" * 100)), {"unmapped": 1, "other flags": 1}),
        (lambda one, two: (one, replace(two, bases="ACGT")), {"unmapped": 1, "other flags": 1}),
        (lambda one, two: (replace(one, mapq=0), two), {"unmapped": 1, "other flags": 1}),
    ],
    ids=["sound", "errors", "a paralog's", "from afar", "unknown", "tiny", "of an unsure mate"],
)
def test_an_unmapped_read_is_placed_only_where_it_fits_beside_a_usable_mate(tmp_path, change, counts):
    assert parsed(tmp_path, half_mapped(*change(*fragment("a", BASES, 500, 900, methylated=True))))[1] == counts


def marked_by_one_end(name, start, end, is_top=True, bases=BASES):
    """A methylated molecule whose reverse read is unmapped, and whose forward read is marked as a duplicate."""
    mapped, lost = half_mapped(*fragment(name, bases, start, end, is_top, methylated=True))
    return [*as_duplicates([mapped]), lost]


def test_a_half_mapped_pair_that_shares_only_one_end_is_no_duplicate(tmp_path):
    """Half of the molecules are methylated, and each of those starts where an unmethylated one does."""
    bases, reads = edited(BASES, 850, "ACGT"), []
    for number in range(20):
        reads += fragment(f"u{number}", bases, 500 + number, 900 + number)
        reads += marked_by_one_end(f"m{number}", 500 + number, 901 + number, bases=bases)
    assert parsed(tmp_path, reads, bases)[0][851, 0].tolist() == [0, 20, 0, 20]
    assert parsed(tmp_path, as_duplicates(reads), bases)[1] == {"used": 40, "placed": 20, "duplicate": 40}


@pytest.mark.parametrize(
    ("first", "is_copy"),
    [
        (fragment("a", BASES, 500, 900), True),
        (pair(*(clipped(read, 7, 9) for read in fragment("a", BASES, 500, 900))), True),
        (half_mapped(*fragment("a", BASES, 500, 900)[::-1]), True),
        (marked_by_one_end("a", 500, 900), True),
        (marked_by_one_end("a", 500, 901), False),
        (fragment("a", BASES, 499, 900), False),
        (fragment("a", BASES, 500, 900, is_top=False), False),
    ],
    ids=["mapped", "clipped", "half-mapped", "marked too", "another end", "another start", "another strand"],
)
def test_a_half_mapped_pair_stays_a_duplicate_of_one_with_both_its_ends(tmp_path, first, is_copy):
    counts, read_counts = parsed(tmp_path, first + marked_by_one_end("b", 500, 900))
    assert counts[[550, 850]].sum(axis=(1, 2)).tolist() == [2 - is_copy] * 2
    assert [read_counts.get(name, 0) for name in ("used", "duplicate", "unmapped")] == [4 - 2 * is_copy, *[is_copy] * 2]


def test_copies_are_found_among_all_the_batches_of_a_deep_pile(tmp_path):
    reads = [read for end in range(900, 940) for copy in "abc" for read in marked_by_one_end(f"{copy}{end}", 500, end)]
    reads += [read for end in range(900, 920) for read in fragment(f"d{end}", BASES, 500, end)]
    whole = parsed(tmp_path, reads)
    with mock.patch.object(batches, "BATCH_BYTES", 1 << 13):
        counts, read_counts = parsed(tmp_path, reads)
    assert read_counts == whole[1] == {"used": 80, "placed": 20, "duplicate": 100, "unmapped": 100}
    assert np.array_equal(counts, whole[0])


def test_duplicates_that_are_asked_for_are_all_restored(tmp_path):
    reads = marked_by_one_end("a", 500, 900) + marked_by_one_end("b", 500, 900)
    assert parsed(tmp_path, reads, exclude_flags=3852 - 1024)[1] == {"used": 4, "placed": 2}


@pytest.mark.parametrize(
    ("change", "options", "is_placed"),
    [
        (lambda read: read, {}, True),
        (lambda read: replace(read, start=read.start - 40), {}, True),
        (lambda read: replace(read, start=read.start + 600), {}, False),
        (lambda read: with_errors(read, *range(60)), {}, False),
        (lambda read: read, {"deliberate_clips": (False, True)}, False),
    ],
    ids=["in its place", "beside it", "out of reach", "rightly clipped", "clipped on purpose"],
)
def test_a_clipped_read_of_mapq_0_is_used_if_more_of_it_fits_beside_its_mate(tmp_path, change, options, is_placed):
    forward, reverse = fragment("a", BASES, 500, 900, methylated=True)
    reads = pair(forward, change(replace(clipped(reverse, left=60), mapq=0)))
    assert covered(tmp_path, reads, **options) == [500, 600, 800, 900][: 4 if is_placed else 2]
    expected = {"used": 2, "unclipped": 1} if is_placed else {"used": 1, "low MAPQ": 1}
    assert parsed(tmp_path, reads, **options)[1] == expected


@pytest.mark.parametrize(("mapq", "used"), [(19, 1), (20, 4)])
def test_a_mark_or_a_mapq_of_0_is_overturned_only_beside_a_sure_mate(tmp_path, mapq, used):
    marked, lost = marked_by_one_end("a", 500, 900)
    forward, reverse = fragment("b", BASES, 1500, 1900)
    unsure = pair(replace(forward, mapq=mapq), replace(clipped(reverse, left=60), mapq=0))
    assert parsed(tmp_path, [replace(marked, mapq=mapq), lost, *unsure])[1]["used"] == used


def test_a_read_that_fits_twice_is_not_used_but_its_mate_is(tmp_path):
    bases = edited(BASES, 1000, BASES[800:900])
    counts, read_counts = parsed(tmp_path, half_mapped(*fragment("a", bases, 500, 900)), bases)
    assert read_counts == {"used": 1, "low MAPQ": 1}
    assert counts.sum() == counts[500:600].sum() == 100


@pytest.mark.parametrize(
    ("flags", "mate_start", "mate_contig", "is_used"),
    [
        ((97, 145), 2500, None, True),
        ((97, 145), 460, None, True),
        ((97, 145), 2501, None, False),
        ((97, 145), 300, None, False),
        ((65, 129), 700, None, False),
        ((97, 145), 700, "chr2", False),
        ((99, 147), 700, "chr2", False),
        ((67, 131), 700, None, True),
    ],
    ids=["long", "passing", "too long", "back to back", "one strand", "two contigs", "flagged falsely", "vouched for"],
)
def test_a_pair_is_judged_by_where_its_reads_lie(tmp_path, flags, mate_start, mate_contig, is_used):
    one = Read("a", flags[0], 500, BASES[500:600], mate_contig=mate_contig)
    two = Read("a", flags[1], mate_start, BASES[mate_start : mate_start + 100], contig=mate_contig or "chr1")
    contigs = {"chr1": BASES, "chr2": BASES}
    bam = write_bam(tmp_path / "a.bam", contigs, pair(one, replace(two, mate_contig="chr1")))
    results = results_of([bam], write_fasta(tmp_path / "ref.fa", contigs), ["read_counts"])
    assert sum(result.read_counts[0] for result in results) == 2 * is_used


def test_asking_for_the_proper_pair_flag_drops_the_pairs_without_it_and_says_so(tmp_path, capfd):
    alt = edited(BASES, 2100, other(BASES[2100]))
    usual = [read for n in range(40) for read in fragment(f"u{n}", BASES, 500, 680, n % 2 == 0)]
    longer = [read for n in range(40) for read in fragment(f"l{n}", (BASES, alt)[n // 20], 2050, 2400, n % 2 == 0)]
    reads = usual + [replace(read, flag=read.flag & ~2) for read in longer[:-2]] + half_mapped(*longer[-2:])
    assert called(tmp_path, reads, BASES)[0] == [(2100, alt[2100], "0/1")]
    assert "proper-pair" not in capfd.readouterr().err
    assert called(tmp_path, reads, BASES, "-f", 3)[0] == []
    assert "80 reads (50.0%) of sound pairs were dropped because -f 3" in capfd.readouterr().err
    assert called(tmp_path, usual, BASES, "-f", 3)[0] == []
    assert "proper-pair" not in capfd.readouterr().err


def test_cpgs_at_a_cut_site_have_the_right_beta_and_no_mask(tmp_path):
    bases, starts, reads = random_bases(9000, 6, without_cpg=True), range(200, 8600, 300), []
    for start in starts:
        bases = edited(bases, start - 1, "CCGGCGA")
    for start in starts:
        for number in range(20):
            forward, reverse = fragment(f"{start}.{number}", bases, start, start + 220, methylated=number < 17)
            reads += pair(clipped(forward, left=4 * (number < 17)), reverse)
    variants, counts = called(tmp_path, reads, bases)
    assert not variants
    assert {counts[start + offset] for start in starts for offset in (0, 3)} == {(17, 3)}


@pytest.mark.parametrize("sign", ["an aligner's score", "the clipping program"])
def test_primers_that_were_clipped_on_purpose_stay_clipped(tmp_path, capfd, sign):
    """The SNV lies under one amplicon's primer, which shows the reference, and inside the other amplicon."""
    alt, reads = edited(BASES, 610, other(BASES[610])), []
    for number in range(60):
        for name, molecule, start in (("a", alt, 520), ("b", BASES, 600)):
            forward, reverse = fragment(f"{name}{number}", molecule, start, start + 180, number % 2 == 0, number < 30)
            forward = replace(forward, start=start - 8, bases=random_bases(8, number) + forward.bases)  # a UMI
            reads += pair(clipped(forward, left=30), clipped(reverse, right=22))
    if sign == "an aligner's score":
        variants = called(tmp_path, [replace(read, tags=[("AS", 100)]) for read in reads], BASES)[0]
    else:
        header = pysam.AlignmentFile

        def with_program(*arguments, **options):
            options.get("header", {})["PG"] = [{"ID": "samtools", "CL": "samtools ampliconclip -b primers.bed a.bam"}]
            return header(*arguments, **options)

        with mock.patch.object(pysam, "AlignmentFile", with_program):
            variants = called(tmp_path, reads, BASES)[0]
    assert variants == [(610, alt[610], "1/1")]
    assert "5' ends were clipped on purpose" in capfd.readouterr().err


def test_isolated_amplicons_whose_targets_leave_out_the_primers_pass(tmp_path):
    bases, starts = random_bases(200_000, 7), range(5000, 200_000, 40_000)
    reads = [
        read
        for start in starts
        for n in range(50)
        for read in fragment(f"{start}.{n}", bases, start, start + 150, n % 2 == 0, n < 30, length=150)
    ]
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    (tmp_path / "a.bed").write_text("".join(f"chr1\t{start + 22}\t{start + 128}\n" for start in starts))
    assert tapwood("qc", bam, "-r", fasta, "-l", f"@{tmp_path / 'a.bed'}", "--json", tmp_path / "a.json") == 0
    summary = json.loads((tmp_path / "a.json").read_text())
    assert summary["reads"]["used"] == len(reads)
    assert (summary["status"], summary["reasons"]) == ("pass", [])


def test_a_read_that_overlaps_two_windows_is_counted_once(tmp_path):
    bases = random_bases(50_000, 8)
    reads = [Read(str(start), 0, start, bases[start : start + 100]) for start in range(0, 49_900, 10)]
    assert parsed(tmp_path, reads, bases, window_bytes=1)[1] == {"used": len(reads)}
    regions = ["chr1:17481-17490", "chr1:17531-17540", "chr1:40001-40010"]  # the first two lie beside a window's edge
    assert parsed(tmp_path, reads, bases, window_bytes=1, regions=regions)[1] == {"used": 17 + 12}
