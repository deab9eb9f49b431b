"""Indels, from reads that bwa aligned after conversion."""

import itertools
import random
import re
import subprocess

import pysam
import pytest
from builders import Read, edited, lines_of, random_bases, write_bam, write_fasta
from diploids import HET, HOM, OTHER_HET, Diploid, needs_bwa, normalised, passing, with_motifs
from libraries import call, mirror, rows_of

pytestmark = needs_bwa

SIZES = (1, 2, 3, 5, 8, 13, 21, 34, 50)
REPEATS = ("A" * 9, "T" * 14, "AC" * 8, "CG" * 5, "AAT" * 6, "GATA" * 7)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Insertions and deletions of each size, of a unit of each repeat, and an SNV beside some."""
    folder, units = tmp_path_factory.mktemp("mixed"), [text[: (text * 2).index(text, 1)] for text in REPEATS]
    bases, places = with_motifs([*(f"G{text}C" for text in REPEATS * 2), *[""] * (4 * len(SIZES))], seed=3)
    variants, places = [], iter(places)
    for copies, is_insertion in (HET, True), (HOM, False):
        for unit in units:
            variants.append((next(places), *("G", "G" + unit)[:: 1 if is_insertion else -1], copies))
    for size in SIZES:
        for copies in HET, HOM:
            at, other = next(places), next(places)
            variants.append((at, bases[at], bases[at] + random_bases(size, at), copies))
            variants.append((other, bases[other : other + 1 + size], bases[other], copies))
            variants.append((at - 7, bases[at - 7], mirror(bases[at - 7]), OTHER_HET))
    assert call(folder, Diploid(bases, variants, 3).write(folder)) == 0
    return folder


def test_every_planted_variant_is_called_with_its_genotype(mixed):
    assert normalised(mixed / "a.vcf", mixed / "ref.fa") == normalised(mixed / "truth.vcf", mixed / "ref.fa")


def test_bcftools_norm_changes_no_record_even_of_rejected_candidates(mixed, tmp_path):
    (tmp_path / "ref.fa").symlink_to(mixed / "ref.fa")
    assert call(tmp_path, mixed / "reads.bam", "--all") == 0
    command = ["bcftools", "norm", "-f", mixed / "ref.fa", "-o", tmp_path / "b.vcf", tmp_path / "a.vcf"]
    subprocess.run(command, check=True, capture_output=True)
    assert [row[:5] for row in rows_of(tmp_path / "b.vcf")] == [row[:5] for row in rows_of(tmp_path / "a.vcf")]


def test_no_indels_leaves_out_the_indels_and_changes_nothing_else(mixed, tmp_path):
    (tmp_path / "ref.fa").symlink_to(mixed / "ref.fa")
    assert call(tmp_path, mixed / "reads.bam", "--no-indels") == 0
    of_snvs = [row for row in rows_of(mixed / "a.vcf") if len(row[3]) == len(row[4]) == 1]
    assert rows_of(tmp_path / "a.vcf") == of_snvs != rows_of(mixed / "a.vcf")
    assert lines_of(tmp_path / "a.bed") == lines_of(mixed / "a.bed")


@pytest.mark.slow
def test_records_do_not_depend_on_where_the_work_is_cut(mixed, tmp_path):
    (tmp_path / "ref.fa").symlink_to(mixed / "ref.fa")
    cuts = [0, *(at + shift % 5 - 1 for shift, (at, *_) in enumerate(passing(mixed / "a.vcf")[::7])), 20_000]
    found = {"a.vcf": [], "a.bed": []}
    for start, end in itertools.pairwise(cuts):
        assert call(tmp_path, mixed / "reads.bam", "-l", f"chr1:{start + 1}-{end}") == 0
        for name, rows in found.items():
            rows += [row for row in rows_of(tmp_path / name) if start < int(row[1]) + (name == "a.bed") <= end]
    assert found == {name: rows_of(mixed / name) for name in found}


def test_two_indels_at_a_site_share_a_record(tmp_path):
    bases, [one, two] = with_motifs(["G" + "AC" * 9 + "T", "GTTCA"])
    variants = [
        (one, "G", "GACAC", HET),
        (one, "GAC", "G", OTHER_HET),
        (two, "G", "GAA", HET),
        (two, "G", "GC", OTHER_HET),
    ]
    assert call(tmp_path, Diploid(bases, variants).write(tmp_path)) == 0
    assert [(at, ref, {*alts.split(",")}, gt) for at, ref, alts, gt in passing(tmp_path / "a.vcf")] == [
        (one, "GAC", {"GACACAC", "G"}, "1/2"),
        (two, "G", {"GAA", "GC"}, "1/2"),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_an_snv_opposite_a_deletion_has_one_copy_and_a_star(tmp_path, seed):
    bases, places = with_motifs(["GATTCTAC"] * 8, seed)
    variants = [(at, "GATTCT", "G", HET) for at in places] + [(at + 3, "T", "A", OTHER_HET) for at in places]
    assert call(tmp_path, Diploid(bases, variants, seed).write(tmp_path)) == 0
    expected = [each for at in places for each in [(at, "GATTCT", "G", "0/1"), (at + 3, "T", "A,*", "1/2")]]
    assert passing(tmp_path / "a.vcf") == expected


def test_a_haploid_contig_has_one_allele(tmp_path):
    bases, [one, two] = with_motifs(["GATTC", "GTTCA"])
    bam = Diploid(bases, [(one, "GATT", "G", HOM), (two, "G", "GAA", HOM)]).write(tmp_path)
    assert call(tmp_path, bam, "--haploid", "chr1") == 0
    assert passing(tmp_path / "a.vcf") == [(one, "GATT", "G", "1"), (two, "G", "GAA", "1")]
    with pysam.VariantFile(tmp_path / "a.vcf") as file:
        assert {len(record.samples[0]["PL"]) for record in file if record.alts} == {2}


def test_slips_are_not_variants_and_hide_none(tmp_path):
    run, draw = "G" + "A" * 14, random.Random(0)
    bases, places = with_motifs([run + "C"] * 40)

    def slip(molecule):
        return re.sub("GA{11}", lambda _: "G" + "A" * draw.choices([10, 11, 12], [12, 84, 4])[0], molecule)

    sample = Diploid(bases, [(at, "G", "GAA", HET) for at in places[::4]])
    assert call(tmp_path, sample.write(tmp_path, slip=slip)) == 0
    assert passing(tmp_path / "a.vcf") == [(at, "G", "GAA", "0/1") for at in places[::4]]


def test_an_indel_that_only_soft_clips_show_is_found(tmp_path):
    bases = random_bases(2000, 5, without_cpg=True)
    at = next(at for at in range(1000, 1100) if bases[at - 1] != bases[at + 39])
    haplotype, reads = bases[:at] + bases[at + 40 :], []
    for number, before in enumerate(range(20, 80, 2)):
        start, cigar = (
            (at - before, f"{before}M{100 - before}S") if before > 50 else (at + 40, f"{before}S{100 - before}M")
        )
        reads.append(Read(str(number), 16 * (number % 2), start, haplotype[at - before :][:100], cigar))
    write_fasta(tmp_path / "ref.fa", {"chr1": bases})
    assert call(tmp_path, write_bam(tmp_path / "r.bam", {"chr1": bases}, reads)) == 0
    assert passing(tmp_path / "a.vcf") == [(at - 1, bases[at - 1 : at + 40], bases[at - 1], "1/1")]


def test_a_clipped_read_spells_the_inserted_g_that_the_other_strand_reads_as_a(tmp_path):
    bases = edited(random_bases(2000, 5, without_cpg=True), 995, "AGAGCTATTTCC")
    on_ob, on_ot = (bases[:999] + middle + bases[1000:] for middle in ("CA", "TG"))
    reads = [Read(f"b{n}", 16, 1000 - n, on_ob[1000 - n :][:100], f"{n}M1I{99 - n}M") for n in range(40, 46)]
    reads += [Read(f"t{n}", 0, 999 - n, on_ot[999 - n : 1006], f"{n}M7S") for n in (80, 81)]
    write_fasta(tmp_path / "ref.fa", {"chr1": bases})
    assert call(tmp_path, write_bam(tmp_path / "r.bam", {"chr1": bases}, reads)) == 0
    assert passing(tmp_path / "a.vcf") == [(999, "C", "CG", "1/1")]


def tangled_rows(folder, bases, reads):
    write_fasta(folder / "ref.fa", {"chr1": bases})
    assert call(folder, write_bam(folder / "r.bam", {"chr1": bases}, reads)) == 0
    assert passing(folder / "a.vcf") == []
    return [
        (int(row[1]), row[3], row[4], row[9].split(":")[0]) for row in rows_of(folder / "a.vcf") if row[6] == "Tangled"
    ]


def with_deletion(bases, at, size, before):
    text = bases[at - before : at] + bases[at + size :][: 150 - before]
    return Read(f"{at}.{size}.{before}", 16 * (before % 2), at - before, text, f"{before}M{size}D{150 - before}M")


@pytest.mark.parametrize("unit", ["CA", "CATTGACT"])
def test_an_indel_in_a_repeat_that_no_read_spans_is_filtered_by_name(tmp_path, unit):
    bases = random_bases(600) + "G" + unit * (10_000 // len(unit)) + random_bases(600, 1)
    reads = [with_deletion(bases, at, len(unit), before) for at in (601, 5000) for before in range(20, 120)]
    at_the_start, adrift = (601, "G" + unit, "G", "./."), (5000, bases[4999], ".", "./.")
    assert tangled_rows(tmp_path, bases, reads) == [at_the_start, adrift]


def test_a_wide_cluster_of_rare_indels_is_named_all_along(tmp_path):
    bases = random_bases(3000, 2)
    reads = [
        with_deletion(bases, at, 9, before) for at in range(1000, 2000, 20) for before in range(20 + at % 3, 120, 10)
    ]
    positions = [position for position, *_ in tangled_rows(tmp_path, bases, reads)]
    assert max(b - a for a, b in itertools.pairwise([1000, *positions, 2000])) < 100
