"""`--cx`."""

from collections import Counter

import oracle
import pysam
import pytest
from builders import edited, molecules, random_bases, tapwood, write_bam, write_fasta
from libraries import PLANT, Library, call, mirror, rate_of, rows_of


def report_of(path):
    return {(row[0], int(row[1]) - 1, row[2]): (int(row[3]), int(row[4]), *row[5:]) for row in rows_of(path)}


def recount(bam, contig, bases, **options):
    """The report that the reference alone would give, by a pysam pileup."""
    counts = Counter()
    for strand, shown in oracle.fragments(bam, contig, bases, **options).values():
        counts.update((at, strand, base) for at, (base, _, masked) in shown.items() if not masked)
    rows = {}
    for at, strand in {key[:2] for key in counts}:
        context = mirror(bases[max(at - 2, 0) : at + 1]) if strand else bases[at : at + 3]
        context, seen = context.ljust(3, "N"), (counts[at, strand, "TA"[strand]], counts[at, strand, "CG"[strand]])
        if context[0] == "C" and any(seen) and (context[1] == "G" or "N" not in context):
            kind = "CG" if context[1] == "G" else "CHG" if context[2] == "G" else "CHH"
            rows[contig, at, "+-"[strand]] = (*seen, kind, context)
    return rows


def assert_raw_away_from_variants(found, expected, vcf):
    """Around an indel, a whole repeat may be counted on the sample's haplotypes."""
    reaches = {
        (row[0], int(row[1]) - 1): 2 if len(row[3] + row[4]) == 2 else 70 for row in rows_of(vcf) if row[4] != "."
    }
    near = {(contig, at + step) for (contig, at), reach in reaches.items() for step in range(-reach, reach + 1)}
    found, expected = ({key: row for key, row in rows.items() if key[:2] not in near} for rows in (found, expected))
    assert found == expected
    assert len(found) > 1000


def test_counts_equal_a_pileup_under_end_masks(tmp_path):
    sample = Library(PLANT, length=4000)
    bam, _ = sample.write(tmp_path, sample.reads(insert=150) + sample.reads(starts=[0, 0, 0, 3740, 3740], group="e"))
    assert call(tmp_path, bam, "--nOT", "2,0,7,1", "--nOB", "0,3,0,0") == 0
    expected = recount(bam, "chr1", sample.bases, masks=((2, 0, 7, 1), (0, 3, 0, 0)))
    assert_raw_away_from_variants(report_of(tmp_path / "a.cx"), expected, tmp_path / "a.vcf")


@pytest.mark.slow
def test_counts_equal_a_pileup_of_real_taps_reads(real_data, tmp_path):
    bam, fasta = (real_data / "taps-mouse-lambda" / name for name in ("reads.bam", "ref.fa.gz"))
    options = "-f", 3, "--nOT=0,0,0,0", "--nOB=0,0,0,0"  # the pileup places no unmapped read
    assert tapwood("call", bam, "-r", fasta, *options, "-o", tmp_path / "a.vcf", "--cx", tmp_path / "a.txt.gz") == 0
    expected = {}
    with pysam.FastaFile(str(fasta)) as genome:
        for contig in genome.references:
            expected |= recount(bam, contig, genome[contig].upper(), flagged=True)
    found, uncalled = report_of(tmp_path / "a.txt.gz"), ("chr19", 6125115, "+")
    # There the other strand shows a T too, though no variant is called, so the own strand's Ts are no methylation.
    assert (found.pop(uncalled)[:2], expected.pop(uncalled)[:2]) == ((0, 4), (2, 4))
    assert_raw_away_from_variants(found, expected, tmp_path / "a.vcf")


@pytest.mark.parametrize("wrong_strand", [0, 0.08])
@pytest.mark.slow
def test_each_kind_of_context_is_unbiased(tmp_path, wrong_strand):
    assert call(tmp_path, Library(PLANT, wrong_strand, length=20_000).write(tmp_path)[0]) == 0
    for kind, context in {"CG": "CGA", "CHG": "CAG", "CHH": "CAA"}.items():
        mod, unmod = map(
            sum, zip(*(row[:2] for row in report_of(tmp_path / "a.cx").values() if row[2] == kind), strict=True)
        )
        assert mod / (mod + unmod) == pytest.approx(rate_of(PLANT, context), abs=0.01)


def test_regions_give_just_their_own_rows_and_the_file_is_indexed(tmp_path):
    bam, fasta = Library(PLANT, length=4000).write(tmp_path)
    assert call(tmp_path, bam) == 0
    assert tapwood("call", bam, "-r", fasta, "-l", "chr1:753-999", "--format", f"cx={tmp_path / 'b.gz'}") == 0
    expected = [row for row in rows_of(tmp_path / "a.cx") if 753 <= int(row[1]) <= 999]
    assert rows_of(tmp_path / "b.gz") == expected
    with pysam.TabixFile(str(tmp_path / "b.gz")) as table:
        assert list(table.fetch("chr1", int(expected[5][1]) - 1, int(expected[5][1]))) == ["\t".join(expected[5])]


@pytest.mark.parametrize(
    ("reference", "one", "other", "row"),
    [
        ("CAT", "TAT", "TAT", None),  # gone
        ("CAT", "CAT", "TAT", (0, 10, "CHH", "CAT")),  # the other chromosome's Ts are no methylation
        ("TAT", "CAT", "CAT", (0, 20, "CHH", "CAT")),  # made
        ("TAT", "CAT", "TAT", (0, 10, "CHH", "CAT")),
        ("CAT", "CAG", "CAG", (0, 20, "CHG", "CAG")),
        ("CGT", "CAT", "CAT", (0, 20, "CHH", "CAT")),  # no longer a CpG
        ("CTT", "CGT", "CGT", (16, 4, "CG", "CGT")),
        ("CTT", "CGT", "CTT", (8, 2, "CG", "CGT")),  # on the chromosome that has the CpG
        ("CGT", "CGT", "TGT", (8, 2, "CG", "CGT")),
    ],
)
@pytest.mark.parametrize("strand", "+-")
@pytest.mark.slow
def test_contexts_and_counts_are_the_samples_own(tmp_path, reference, one, other, row, strand):
    def genome(middle):
        bases = edited(random_bases(300, without_cpg=True), 95, f"AATTA{middle}ATTAA")
        return bases if strand == "+" else edited(bases, 93, mirror(bases[95:108]))

    reads = molecules(genome(one), 10, 0.8, label="a") + molecules(genome(other), 10, 0.8, label="b")
    write_fasta(tmp_path / "ref.fa", {"chr1": genome(reference)})
    assert call(tmp_path, write_bam(tmp_path / "a.bam", {"chr1": genome(reference)}, reads)) == 0
    assert report_of(tmp_path / "a.cx").get(("chr1", 100, strand)) == row
