"""Whole sets that spell the same haplotypes in other ways: by the functions here, by bcftools and by freebayes."""

import difflib
import random
import shutil
import subprocess

import pysam
import pytest

from tapwood.genome.reference import Reference
from tapwood.truth.evaluation import evaluate

LOCUS = 150


def counts(result):
    return [[result[kind]["genotype"][key] for key in ("tp", "fp", "fn")] for kind in ("snv", "indel")]


def random_locus(rng):
    """Short repeats between two unique flanks."""
    repeats = "".join("".join(rng.choices("ACGT", k=rng.randint(1, 3))) * rng.randint(1, 6) for _ in range(40))
    return "".join(rng.choices("ACGT", k=50)) + repeats[:50] + "".join(rng.choices("ACGT", k=50))


def random_variants(rng, sequence, start):
    """(start, REF, ALT, genotype) for a few variants that do not overlap."""
    variants = []
    for at in sorted(rng.sample(range(start + 50, start + 95, 5), rng.randint(1, 4))):
        base, size = sequence[at], rng.randint(1, 3)
        ref, alt = rng.choice(
            [
                (base, rng.choice("ACGT".replace(base, ""))),
                (sequence[at : at + 1 + size], base),
                (base, sequence[at : at + 1 + size]),
                (base, base + "".join(rng.choices("ACGT", k=size))),
            ]
        )
        variants.append((at, ref, alt, rng.choice([(0, 1), (1, 0), (1, 1)])))
    return variants


def haplotypes(sequence, variants, start, end):
    spelt = [sequence[start:end]] * 2
    for at, ref, alt, genotype in reversed(variants):
        for side in (0, 1):
            if genotype[side]:
                spelt[side] = spelt[side][: at - start] + alt + spelt[side][at - start + len(ref) :]
    return spelt


def plain(rng, sequence, variants):
    return [f"{at + 1} {ref} {alt} {sum(genotype) // 2}/1" for at, ref, alt, genotype in variants]


def padded(rng, sequence, variants):
    rows = []
    for at, ref, alt, genotype in variants:
        before, after = sequence[at - rng.randint(0, 6) : at], sequence[at + len(ref) :][: rng.randint(0, 6)]
        rows.append(f"{at + 1 - len(before)} {before}{ref}{after} {before}{alt}{after} {sum(genotype) // 2}/1")
    return rows


def shifted(rng, sequence, variants):
    """Indels go right along their repeats, as far as the next variant."""
    moved = []
    for (at, ref, alt, genotype), limit in zip(variants, [*(v[0] for v in variants[1:]), len(sequence)], strict=False):
        while len(ref) != len(alt) and at + len(ref) < limit:
            following = sequence[at + len(ref)]
            if (ref + following)[1] != (alt + following)[1]:
                break
            at, ref, alt = at + 1, ref[1:] + following, alt[1:] + following
        moved.append((at, ref, alt, genotype))
    return plain(rng, sequence, moved)


def merged(rng, sequence, variants):
    """One record with the whole of both haplotypes, as freebayes writes them."""
    start, end = variants[0][0], variants[-1][0] + len(variants[-1][1])
    spelt = haplotypes(sequence, variants, start, end)
    alleles = list(dict.fromkeys([sequence[start:end], *spelt]))
    return [f"{start + 1} {alleles[0]} {','.join(alleles[1:]) or '.'} {'/'.join(str(alleles.index(s)) for s in spelt)}"]


def split(rng, sequence, variants):
    """The same, with a record for each haplotype."""
    start, end = variants[0][0], variants[-1][0] + len(variants[-1][1])
    spelt = zip(haplotypes(sequence, variants, start, end), ("1|0", "0|1"), strict=True)
    return [f"{start + 1} {sequence[start:end]} {alt} {gt}" for alt, gt in spelt if alt != sequence[start:end]]


@pytest.fixture
def planted(make_reference, write_vcf, write_bed):
    rng = random.Random(0)
    sequence = "".join(random_locus(rng) for _ in range(300))
    loci = [random_variants(rng, sequence, start) for start in range(0, len(sequence), LOCUS)]
    reference, everywhere = make_reference(chr1=sequence), [(0, len(sequence))]

    def score(truth_spelling, call_spelling, calls=loci, confident=everywhere):
        truth, called = (
            write_vcf(*(row for variants in wanted for row in spell(rng, sequence, variants)), name=name)
            for spell, wanted, name in ((truth_spelling, loci, "truth.vcf"), (call_spelling, calls, "calls.vcf"))
        )
        return counts(evaluate(called, reference, truth, write_bed(*confident)))

    return score, sequence, loci


@pytest.mark.parametrize("spelling", [padded, shifted, merged, split])
@pytest.mark.slow
def test_a_respelt_set_is_right_as_calls_and_as_truth_wherever_the_confident_edges_fall(spelling, planted):
    score, sequence, _ = planted
    edges = sorted(random.Random(1).sample(range(len(sequence)), 3000))
    for confident in ([(0, len(sequence))], list(zip(edges[::2], edges[1::2], strict=True))):
        expected = score(plain, plain, confident=confident)
        assert min(tp for tp, _, _ in expected) > 50
        assert score(plain, spelling, confident=confident) == expected
        assert [errors for _, *errors in score(spelling, plain, confident=confident)] == [[0, 0], [0, 0]]


@pytest.mark.parametrize("spelling", [plain, padded, shifted])
def test_each_dropped_variant_is_one_miss_in_any_spelling(spelling, planted):
    score, _, loci = planted
    snvs, indels = score(plain, spelling, [variants[1:] for variants in loci])
    assert snvs[2] == sum(len(variants[0][1]) == len(variants[0][2]) for variants in loci)
    assert snvs[2] + indels[2] == pytest.approx(len(loci), abs=5)  # two indels in one repeat can be one allele


@pytest.mark.parametrize("options", [["-m-"], ["-m+any"], ["-m-", "--atomize"]])
@pytest.mark.slow
def test_a_real_truth_set_matches_itself_after_bcftools_norm(options, bcftools, real_data, tmp_path):
    folder = real_data / "hg002-chr20-10mb"
    reference, truth, calls = Reference(folder / "ref.fa.gz"), folder / "truth.vcf.gz", tmp_path / "calls.vcf"
    bcftools("norm", *options, "-f", reference.path, "-o", calls, truth)
    snvs, indels = counts(evaluate(calls, reference, truth, folder / "confident.bed"))
    assert (snvs[1:], indels[1:]) == ([0, 0], [0, 0])
    assert snvs[0] > 10_000
    assert indels[0] > 1000


def by_difflib(record):
    """A record for each difference that difflib finds between REF and each haplotype."""
    for side, allele in enumerate(record.samples[0].alleles):
        for kind, start, end, first, last in difflib.SequenceMatcher(None, record.ref, allele, False).get_opcodes():
            if kind != "equal":
                yield record.start + start, record.start + end, allele[first:last], ("1|0", "0|1")[side]


@pytest.mark.slow
def test_the_complex_alleles_of_freebayes_hold_the_true_ones(real_data, write_vcf, tmp_path):
    if not shutil.which("freebayes"):
        pytest.skip("freebayes is not installed")
    folder, fasta, calls = real_data / "hg002-31x", tmp_path / "ref.fa", tmp_path / "freebayes.vcf"
    with pysam.BGZFile(str(folder / "ref.fa.gz")) as file:
        fasta.write_bytes(file.read())
    options = ["--haplotype-length", "30", "-f", fasta, "-v", calls, "-r", "20:10000000-10100000"]
    subprocess.run(["freebayes", *options, folder / "reads.bam"], check=True, capture_output=True)
    with pysam.VariantFile(str(calls)) as file, pysam.FastaFile(str(fasta)) as genome:
        records = list(file)
        pieces = [
            f"20:{start} {genome.fetch('20', start - 1, end)} {genome.fetch('20', start - 1, start)}{bases} {genotype}"
            for record in records
            for start, end, bases, genotype in by_difflib(record)
        ]
    assert sum("complex" in record.info["TYPE"] for record in records if record.qual > 20) > 10

    truth = Reference(fasta), folder / "truth.vcf.gz", folder / "confident.bed"
    whole, in_pieces = (counts(evaluate(path, *truth)) for path in (calls, write_vcf(*pieces)))
    assert [(tp, fn) for tp, _, fn in whole] == [(tp, fn) for tp, _, fn in in_pieces]
    assert [tp + fn for tp, _, fn in whole] == [207, 31]
    assert all(tp > 0.9 * (tp + fn) for tp, _, fn in whole)

    everywhere = tmp_path / "all.bed"
    everywhere.write_text("20\t10000000\t10100000\n")
    assert [errors for _, *errors in counts(evaluate(calls, truth[0], write_vcf(*pieces), everywhere))] == [[0, 0]] * 2
