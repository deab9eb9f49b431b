"""`--sites`, on reads that bwa aligned after conversion."""

import subprocess

import pysam
import pytest
from builders import edited, lines_of, molecules, random_bases, tapwood, windows_of, write_bam, write_fasta
from diploids import HET, HOM, Diploid, needs_bwa, with_motifs
from libraries import mirror, rows_of

HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
PLAIN = edited(random_bases(300, without_cpg=True), 96, "GAAACGTTTTC")


def genotype(folder, bam, fasta, alleles, *options, name="a.vcf"):
    """Call with (contig, 0-based position, REF, ALT) given, and return the exit status."""
    lines = [f"{contig}\t{at + 1}\t.\t{ref}\t{alt}\t.\t.\t.\n" for contig, at, ref, alt in alleles]
    (folder / "sites.vcf").write_text(HEADER + "".join(lines))
    more = "--sites", folder / "sites.vcf", "--variants-only", "--device", "cpu"
    return tapwood("call", bam, "-r", fasta, "-o", folder / name, *more, *options)


def by_allele(vcf):
    """Each ALT's FILTER, GT, copies and fragments, by its contig, position, REF and ALT."""
    found = {}
    with pysam.VariantFile(vcf) as file:
        for record in file:
            fields, count = record.samples[0], len(record.alleles)
            assert len(fields["AD"]) == count
            assert len(fields["PL"]) == (count if len(fields["GT"]) == 1 else count * (count + 1) // 2)
            assert min(fields["PL"]) == 0
            for number, alt in enumerate(record.alts, 1):
                key = record.contig, record.start, record.ref, alt
                assert alt == "<*>" or key not in found
                found[key] = (
                    record.filter.keys()[0],
                    fields["GT"],
                    fields["GQ"],
                    (fields["AD"][0], fields["AD"][number]),
                )
    return found


@pytest.fixture
def small(tmp_path):
    """A function that genotypes alleles in some reads of chr1. chr0 and chr2 have none."""
    contigs = {"chr0": PLAIN, "chr1": PLAIN + random_bases(70_000, 1), "chr2": "N" + PLAIN}

    def run(reads, alleles, *options):
        bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
        status = genotype(tmp_path, bam, fasta, alleles, *options)
        return status or by_allele(tmp_path / "a.vcf")

    run.contigs = contigs
    return run


def test_a_methylated_cpg_is_reference_and_its_converted_bases_count_for_neither_allele(small):
    found = small(molecules(PLAIN, 8, methylated=0.75), [("chr1", 100, "C", "T,A")])
    assert found["chr1", 100, "C", "T"] == ("RefCall", (0, 0), pytest.approx(8 * 3, abs=1), (10, 0))
    assert found["chr1", 100, "C", "A"] == ("RefCall", (0, 0), pytest.approx(48, abs=1), (16, 0))


def test_one_fragment_is_too_few_to_call_but_is_genotyped(small):
    reads = molecules(PLAIN, 2) + molecules(edited(PLAIN, 98, "C"), 1, strands="T")
    assert small(reads, []) == {}
    assert small(reads, [("chr1", 98, "A", "C")]) == {("chr1", 98, "A", "C"): ("Unconfirmed", (0, 1), 25, (4, 1))}


def test_another_allele_is_symbolic_and_not_the_reference(small):
    found = small(molecules(edited(PLAIN, 98, "C"), 10), [("chr1", 98, "A", "C,T")])
    assert found["chr1", 98, "A", "C"][:2] == ("PASS", (1, 1))
    assert found["chr1", 98, "A", "T"][:2] == ("RefCall", (2, 2))
    assert found["chr1", 98, "A", "<*>"][3] == (0, 20)


def test_a_haploid_contig_gets_haploid_genotypes(small):
    found = small(molecules(PLAIN, 5), [("chr1", 98, "A", "C"), ("chr1", 101, "GT", "G")], "--haploid", "chr1")
    assert [fields[:2] for fields in found.values()] == [("RefCall", (0,))] * 2


def test_alleles_where_nothing_can_be_told_have_a_line_with_no_genotype(small):
    far = small.contigs["chr1"][60_000]
    alleles = [
        ("chr0", 98, "A", "C"),
        ("chr1", 96, "G", "G" + "CT" * 101),
        ("chr1", 290, PLAIN[290], mirror(PLAIN[290])),
    ]
    alleles += [("chr1", 60_000, far, mirror(far)), ("chr2", 0, "N", "A"), ("chr2", 102, "GT", "G")]
    found = small(molecules(PLAIN, 5), alleles)
    assert list(found.items()) == [(allele, ("NoCall", (None, None), 0, (0, 0))) for allele in alleles]
    assert list(small(molecules(PLAIN, 5), alleles, "-l", "chr1:200-70000")) == alleles[2:4]


def test_an_indel_before_a_contigs_first_base_has_a_line_with_the_base_after_it(small):
    first, other = PLAIN[0], mirror(PLAIN[0])
    alleles = [("chr1", 0, first, other + first), ("chr1", 0, PLAIN[:5], PLAIN[4])]
    found = small(molecules(PLAIN, 5, centre=20), alleles)
    assert {allele: fields[0] for allele, fields in found.items()} == dict.fromkeys(alleles, "NoCall")


def test_alleles_are_split_left_aligned_sorted_and_written_once(small, capsys):
    alleles = [
        ("chr1", 104, "TT", "T"),
        ("chr1", 101, "GTT", "GT"),
        ("chr1", 97, "aa", "ct"),
        ("chr1", 96, "G", "<DEL>,*"),
    ]
    found = small(molecules(PLAIN, 5), alleles)
    assert list(found) == [("chr1", 97, "A", "C"), ("chr1", 98, "A", "T"), ("chr1", 101, "GT", "G")]
    assert "left out 1 allele" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("allele", "message"),
    [
        (("chr1", 98, "C", "T"), "REF is C at chr1:99"),
        (("chr0", 300, "A", "T"), "no such position"),
        (("chr1", 98, "-", "T"), "with the base before it"),
        (("1", 98, "A", "T"), "sites.vcf"),
    ],
)
def test_a_list_of_another_build_is_refused(small, tmp_path, capsys, allele, message):
    assert small(molecules(PLAIN, 5), [allele]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "a.vcf").exists()


def test_the_list_needs_a_vcf_and_is_not_overwritten(small, tmp_path, capsys):
    small(molecules(PLAIN, 5), [("chr1", 98, "A", "C")])
    before, command = (tmp_path / "sites.vcf").read_text(), ("call", tmp_path / "a.bam", "-r", tmp_path / "a.fa")
    assert tapwood(*command, "--sites", tmp_path / "sites.vcf", "--bed", tmp_path / "a.bed") == 1
    assert "--sites: applies only to the VCF" in capsys.readouterr().err
    assert tapwood(*command, "--sites", tmp_path / "sites.vcf", "-o", tmp_path / "sites.vcf") == 1
    assert (tmp_path / "sites.vcf").read_text() == before


@pytest.fixture(scope="module")
def diploid(tmp_path_factory):
    """A sample's files, its true alleles with their copies, and absent alleles at every seventh base."""
    folder = tmp_path_factory.mktemp("sites")
    bases, places = with_motifs(
        ["G" + "A" * 9 + "C", "G" + "CA" * 7 + "T", "GTC", "ACGT", "GTACC"] * 2, 4, spacing=2000
    )
    kinds = [("G", "GA"), ("GCA", "G"), ("G", "GACGGACGTCGA"), ("A", "T"), ("GTA", "G")] * 2
    variants = [(at, *kind, HET if n < 5 else HOM) for n, (at, kind) in enumerate(zip(places, kinds, strict=True))]
    true = {("chr1", at, ref, alt): sum(copies) for at, ref, alt, copies in variants}
    absent = [
        (
            "chr1",
            at,
            *[(bases[at], mirror(bases[at])), (bases[at : at + 3], bases[at]), (bases[at], bases[at] + "CG")][at % 3],
        )
        for at in range(500, len(bases) - 500, 7)
    ]
    return Diploid(bases, variants, 4).write(folder), folder / "ref.fa", true, absent


@needs_bwa
def test_true_alleles_get_their_genotypes_from_the_likelihoods_alone(diploid, tmp_path):
    bam, fasta, true, _ = diploid
    assert genotype(tmp_path, bam, fasta, true, "--ml", 1) == 0
    found = by_allele(tmp_path / "a.vcf")
    assert {allele: (name, gt.count(1)) for allele, (name, gt, *_) in found.items()} == {
        allele: ("Unconfirmed", copies) for allele, copies in true.items()
    }
    assert min(gq for _, _, gq, _ in found.values()) > 40


@needs_bwa
def test_another_length_of_a_repeat_is_not_taken_for_the_samples(diploid, tmp_path):
    bam, fasta, true, _ = diploid
    longer = [(contig, at, ref, alt + "A") for contig, at, ref, alt in true if alt == "GA"]
    assert genotype(tmp_path, bam, fasta, longer) == 0
    found = by_allele(tmp_path / "a.vcf")
    assert [found[allele][:2] for allele in longer] == [("RefCall", (0, 2)), ("RefCall", (2, 2))]


def test_an_absent_indel_does_not_stand_in_for_a_true_snv_in_real_reads(real_data, tmp_path):
    folder = real_data / "hg002-31x"
    with pysam.FastaFile(folder / "ref.fa.gz") as fasta, pysam.VariantFile(folder / "truth.vcf.gz") as truth:
        records = list(truth)
        indels = [record.start for record in records if max(map(len, record.alleles)) > 1]
        decoys = []
        for snv in (record for record in records if all(abs(record.start - at) > 50 for at in indels)):
            at, bases = snv.start, fasta.fetch(snv.contig, snv.start - 1, snv.start + 2).upper()
            decoys += [(snv.contig, at, snv.ref, snv.ref + snv.alts[0]), (snv.contig, at - 1, bases[:2], bases[0])]
            decoys += [(snv.contig, at - 1, bases[0], bases[0] + snv.alts[0]), (snv.contig, at - 1, bases, bases[0])]
    assert genotype(tmp_path, folder / "reads.bam", folder / "ref.fa.gz", decoys) == 0
    filters = [row[6] for row in rows_of(tmp_path / "a.vcf")]
    assert filters.count("RefCall") > 600
    assert "Unconfirmed" not in filters


@needs_bwa
def test_a_dense_list_changes_no_call_and_does_not_depend_on_windows(diploid, tmp_path):
    bam, fasta, true, absent = diploid
    assert genotype(tmp_path, bam, fasta, [], "--bed", tmp_path / "none.bed", name="none.vcf") == 0
    assert genotype(tmp_path, bam, fasta, [*true, *absent], "--bed", tmp_path / "a.bed") == 0
    with windows_of(1):
        assert genotype(tmp_path, bam, fasta, [*true, *absent], name="cut.vcf") == 0
    rows = rows_of(tmp_path / "a.vcf")
    assert [row for row in rows if row[6] == "PASS"] == rows_of(tmp_path / "none.vcf")
    assert lines_of(tmp_path / "a.bed") == lines_of(tmp_path / "none.bed")
    assert rows == rows_of(tmp_path / "cut.vcf")
    assert len(rows) > len(absent)
    assert {row[6] for row in rows} == {"PASS", "RefCall"}
    command = ["bcftools", "norm", "-f", fasta, "-o", tmp_path / "b.vcf", tmp_path / "a.vcf"]
    subprocess.run(command, check=True, capture_output=True)
    assert sorted(row[:5] for row in rows_of(tmp_path / "b.vcf")) == sorted(row[:5] for row in rows)
