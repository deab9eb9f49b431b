"""Our counts against those of `bcftools norm` and `bcftools isec`, which share no code with ours above htslib."""

import random
from collections import defaultdict

import pytest

from tapwood.genome.reference import Reference
from tapwood.truth.evaluation import evaluate


@pytest.fixture
def check(bcftools, tmp_path):
    def snvs(path, reference, confident, name):
        split, atoms, kept = (tmp_path / f"{name}.{step}.vcf.gz" for step in ("split", "atoms", "kept"))
        bcftools("norm", "-m-", "-f", reference.path, "-Oz", "-o", split, path)
        bcftools("norm", "--atomize", "-Oz", "-o", atoms, split)
        wanted = 'GT~"1" && strlen(REF)=1 && strlen(ALT)=1 && ALT!="*"'
        bcftools("view", "-f", "PASS,.", "-T", confident, "-i", wanted, "-Oz", "-o", kept, atoms)
        bcftools("index", kept)
        sites = defaultdict(set)
        for line in bcftools("query", "-f", "%POS %ALT [%GT]\n", kept).splitlines():
            position, alt, genotype = line.split()
            sites[position].add((alt, genotype.count("1")))
        return kept, sites

    def run(calls, reference, truth, confident):
        calls_file, called = snvs(calls, reference, confident, "calls")
        truth_file, true = snvs(truth, reference, confident, "truth")
        found_in = [line.split()[-1] for line in bcftools("isec", "-n+1", calls_file, truth_file).splitlines()]
        tp, fp, fn = (found_in.count(files) for files in ("11", "10", "01"))
        same = sum(len(alleles) for position, alleles in true.items() if called.get(position) == alleles)

        snv = evaluate(calls, reference, truth, confident)["snv"]
        assert [snv["allele"][key] for key in ("tp", "fp", "fn")] == [tp, fp, fn]
        assert [snv["genotype"][key] for key in ("tp", "fp", "fn")] == [same, tp + fp - same, tp + fn - same]
        return snv

    return run


def random_record(rng, sequence, start):
    ref = sequence[start : start + 3]
    one, other = rng.sample([base for base in "ACGT" if base != ref[0]], 2)
    last = rng.choice([base for base in "ACGT" if base != ref[2]])
    ref, alts = rng.choice(
        [
            (ref[0], [one]),
            (ref[0], [one, other]),
            (ref[0], [one, "*"]),
            (ref, [one + ref[1] + last]),
            (ref, [ref[0], one + ref[1:]]),
            (ref[0], [ref[0] + last]),
        ]
    )
    genotype = rng.choice("/|").join(rng.choices("012"[: len(alts) + 1], k=2))
    return f"{start + 1} {ref} {','.join(alts)} {genotype} {rng.choice(['PASS'] * 8 + ['.', 'low'])}"


@pytest.mark.parametrize("seed", range(3))
def test_random_sets(seed, check, make_reference, write_vcf, write_bed):
    rng = random.Random(seed)
    sequence = "".join(rng.choices("ACGT", k=10_000))
    reference = make_reference(chr1=sequence)
    starts = range(10, len(sequence) - 10, 10)
    truth = [random_record(rng, sequence, start) for start in starts]
    calls = [rng.choice([row, random_record(rng, sequence, start)]) for start, row in zip(starts, truth, strict=True)]
    edges = sorted(rng.sample(range(len(sequence)), 300))
    snv = check(
        write_vcf(*calls, contigs=reference.lengths),
        reference,
        write_vcf(*truth, name="truth.vcf", contigs=reference.lengths),
        write_bed(*zip(edges[::2], edges[1::2], strict=True)),
    )
    assert snv["allele"]["tp"] > snv["genotype"]["tp"] > 100


@pytest.mark.slow
def test_bcftools_calls_on_real_reads(check, bcftools, real_data, tmp_path):
    folder = real_data / "hg002-31x"
    reference = Reference(folder / "ref.fa.gz")
    pileup, calls = tmp_path / "pileup.bcf", tmp_path / "calls.bcf"
    # Few bases and no realignment make the caller quick, and wrong often enough to test every count.
    bcftools("mpileup", "-Q41", "-B", "-I", "-f", reference.path, "-Ou", "-o", pileup, folder / "reads.bam")
    bcftools("call", "-mv", "-Ob", "-o", calls, pileup)
    snv = check(calls, reference, folder / "truth.vcf.gz", folder / "confident.bed")
    assert snv["allele"]["tp"] + snv["allele"]["fn"] == 207
    assert min(snv["allele"]["fp"], snv["allele"]["fn"], snv["allele"]["tp"] - snv["genotype"]["tp"]) > 0
