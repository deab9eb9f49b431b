import collections
import dataclasses

import pysam
import pytest
from builders import edited, random_bases, write_bam
from diploids import HET, OTHER_HET, Diploid, needs_bwa
from epigenomes import Epigenomes, call_all, contents, phased_of
from libraries import rows_of

from tapwood.phasing.phase_sets import LONGEST_ISLAND


def agreements(sample, folder):
    """For each set, whether each of its variants has its ALT on the haplotype of that number in the truth."""
    found = collections.defaultdict(list)
    for at, (phase_set, alt_on) in phased_of(folder).items():
        found[phase_set].append(sample.snvs[at][1] == (alt_on,))
    return found


def test_sets_follow_the_chromosomes_and_are_named_for_their_first_variants(two_epigenomes):
    sample, _, _, folder = two_epigenomes
    sets, phased = agreements(sample, folder), phased_of(folder)
    heterozygous = {at for at, (_, owners) in sample.snvs.items() if len(owners) == 1}
    assert len(heterozygous - set(phased)) <= 2
    assert set(phased) <= heterozygous
    assert all(len(set(some)) == 1 for some in sets.values())
    assert 1 < len(sets) < len(phased) / 6
    for name in sets:
        assert min(at for at, each in phased.items() if each.phase_set == name) == name - 1


def test_fragments_get_the_haplotype_that_they_came_from(two_epigenomes):
    sample, _, _, folder = two_epigenomes
    sets, rows = agreements(sample, folder), rows_of(folder / "reads.bed.gz")
    right = [(row[11] == row[3][0]) == sets[int(row[12])][0] for row in rows if row[11] != "."]
    assert len(right) > 0.7 * len(rows)
    assert sum(right) > 0.995 * len(right)
    with pysam.AlignmentFile(folder / "a.bam") as reads:
        tags = {(read.query_name, *(str(dict(read.tags).get(tag, ".")) for tag in ("HP", "PS"))) for read in reads}
    assert tags == {(row[3], row[11], row[12]) for row in rows}


def test_phasing_changes_only_the_order_of_alleles(two_epigenomes, tmp_path):
    _, bam, fasta, folder = two_epigenomes
    call_all(tmp_path, [bam], fasta, files=["-o", "--bed"])

    def unphased(path):
        with pysam.VariantFile(path) as file:
            calls = [(record.pos, record.alleles, record.qual, dict(record.samples[0])) for record in file]
        return [(*site, call | {"GT": collections.Counter(call["GT"]), "PS": None}) for *site, call in calls]

    assert unphased(tmp_path / "a.vcf.gz") == unphased(folder / "a.vcf.gz")
    assert not any("|" in row[9] or "PS" in row[8] for row in rows_of(tmp_path / "a.vcf.gz"))
    assert rows_of(tmp_path / "a.bed.gz") == rows_of(folder / "a.bed.gz")


def test_no_output_depends_on_windows_or_threads(tmp_path):
    sample = Epigenomes.at_random(length=70_000, spacing=90, seed=3)
    bam, fasta = sample.write(tmp_path, sample.reads(lambda haplotype, at: (0.7, 0.4)[haplotype - 1], depth=16))
    whole = call_all(tmp_path / "whole", [bam], fasta, "--threads", 1)
    parts = call_all(tmp_path / "parts", [bam], fasta, "--threads", 3, window_bytes=1)
    assert max(map(len, agreements(sample, whole).values())) * 90 > 1 << 14  # a set outlasts a window
    assert all(contents(whole).values())
    assert contents(parts) == contents(whole)


@pytest.mark.slow
def test_an_endless_island_is_cut_at_the_same_place_for_any_windows(tmp_path):
    bases = random_bases(LONGEST_ISLAND + 40_000, 4)
    other = {"A": "C", "C": "A", "G": "T", "T": "G"}
    sample = Epigenomes(bases, {at: (other[bases[at]], (1 + at % 7 % 2,)) for at in range(500, len(bases) - 500, 60)})
    bam, fasta = sample.write(tmp_path, sample.reads(depth=22))
    whole = call_all(tmp_path / "whole", [bam], fasta, files=["-o", "--per-read"])
    parts = call_all(tmp_path / "parts", [bam], fasta, files=["-o", "--per-read"], window_bytes=1)
    first, second = sorted(agreements(sample, whole))
    assert LONGEST_ISLAND <= second - first < LONGEST_ISLAND + 200
    assert all(rows_of(parts / name) == rows_of(whole / name) for name in ("a.vcf.gz", "reads.bed.gz"))


@pytest.mark.parametrize("lanes", ["files", "groups", "unmarked"])
@pytest.mark.slow
def test_lanes_that_repeat_names_are_kept_apart_or_warned_of(two_epigenomes, tmp_path, capsys, lanes):
    sample, reads = two_epigenomes[0], two_epigenomes[0].reads()
    contigs, fasta = {"chr1": sample.bases}, two_epigenomes[2]

    def called(folder, shares_names):
        by_lane = [[], []]
        for read in reads:
            number, lane = divmod(int(read.name.split(".")[2]), 2)
            name, group = f"{number}" + f".{lane}" * (not shares_names), "ab"[lane * (lanes == "groups")]
            by_lane[lane * (lanes == "files")].append(dataclasses.replace(read, name=name, tags=[("RG", group)]))
        bams = [write_bam(tmp_path / f"{n}.bam", contigs, some, groups="ab") for n, some in enumerate(by_lane) if some]
        rows = rows_of(call_all(tmp_path / folder, bams, fasta) / "reads.bed.gz")
        return phased_of(tmp_path / folder), sorted(row[:3] + row[4:] for row in rows), capsys.readouterr().err

    (*unique, quiet), (*shared, log) = called("unique", False), called("shared", True)
    assert "share a name" not in quiet
    assert ("share a name" in log) == (shared != unique) == (lanes == "unmarked")


@pytest.mark.parametrize(("offset", "alt", "blind"), [(0, "T", "+"), (1, "A", "-")])
def test_the_strand_that_conversion_blinds_gives_no_haplotype(tmp_path, offset, alt, blind):
    bases = edited(edited(random_bases(4_000, 5), 2_000, "ACGA"), 2_100, "ACGA")
    sample = Epigenomes(bases, {2_001 + offset: (alt, (1,)), 2_101 + offset: (alt, (2,))})
    bam, fasta = sample.write(tmp_path, sample.reads(lambda haplotype, at: 0.5, depth=60))
    call_all(tmp_path, [bam], fasta)
    assert [len(set(some)) for some in agreements(sample, tmp_path).values()] == [1]
    assert len(phased_of(tmp_path)) == 2
    tagged = collections.Counter(row[5] for row in rows_of(tmp_path / "reads.bed.gz") if row[11] != ".")
    assert tagged[blind] == 0
    assert tagged.total() > 25


@needs_bwa
def test_indels_are_phased_with_snvs_and_with_each_other(tmp_path):
    bases, variants = random_bases(5_000, 8), []
    for number, at in enumerate(range(600, 4_400, 110)):
        other = next(base for base in "ACGT" if base not in bases[at : at + 3])
        ref, alt = [(bases[at], other), (bases[at], bases[at] + other * 2), (bases[at : at + 4], bases[at])][number % 3]
        variants.append((at, ref, alt, HET if number % 5 % 2 else OTHER_HET))
    call_all(tmp_path, [Diploid(bases, variants).write(tmp_path)], tmp_path / "ref.fa", "--phase", files=["-o"])
    phased = phased_of(tmp_path)
    assert len({each.phase_set for each in phased.values()}) == 1
    qualities = [int(row[9].split(":")[1]) for row in rows_of(tmp_path / "a.vcf.gz") if row[4] != "."]
    assert len(qualities) >= len(variants) - 1
    assert len(phased) == sum(quality >= 10 for quality in qualities) >= len(qualities) - 1
    nearest = {at: min(variants, key=lambda true: abs(true[0] - at)) for at in phased}
    assert len({(call.alt_on == 1) == (nearest[at][3] == HET) for at, call in phased.items()}) == 1


def test_a_haploid_contig_has_no_haplotypes(two_epigenomes, tmp_path):
    _, bam, fasta, _ = two_epigenomes
    call_all(tmp_path, [bam], fasta, "--haploid", "chr1")
    assert not phased_of(tmp_path)
    assert rows_of(tmp_path / "haplotypes.bed.gz") == rows_of(tmp_path / "asm.bed.gz") == []
    assert {row[11] for row in rows_of(tmp_path / "reads.bed.gz")} == {"."}
