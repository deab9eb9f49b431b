"""Reference confidence, against the model worked out in floating point from a plain pileup."""

import numpy as np
import pytest
from builders import Read, random_bases, tapwood, write_bam, write_fasta
from libraries import rows_of

BASES = random_bases(3000, 21)
BETAS, PRIOR = np.linspace(0, 1, 11), np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100
ERROR = 0.01


def chance(base, allele, strand, beta):
    """Of reading a base at Q20 from one allele, in TAPS at its usual rates."""
    cytosine, thymine = ("CT", "GA")[strand]
    rate = 0.98 * beta + 0.003 * (1 - beta)
    share = {cytosine: 1 - rate, thymine: rate}.get(base, 0) if allele == cytosine else float(base == allele)
    return share * (1 - ERROR) + (1 - share) * ERROR / 3


def likelihood(columns, at, genotype):
    """In phreds. A cytosine may be methylated if the reference, or two fragments, have a G after it."""
    total = 0
    for strand, (step, guanine) in enumerate([(1, "G"), (-1, "C")]):
        after = [base for _, base in columns[at + step]]
        betas = BETAS * (BASES[at + step] == guanine or after.count(guanine) >= max(2, len(after) / 25))
        by_beta = np.ones(len(betas))
        for base in (base for shown_on, base in columns[at] if shown_on == strand):
            by_beta *= sum(chance(base, allele, strand, betas) for allele in genotype) / len(genotype)
        total += 10 * np.log10(PRIOR @ by_beta)
    return total


def confidence(columns, at, ploidy):
    ref = BASES[at]
    others = [ref * (ploidy - 1) + alt for alt in "ACGT" if alt != ref] + [alt for alt in "ACGT" if alt != ref]
    return np.clip(likelihood(columns, at, ref) - max(likelihood(columns, at, other) for other in others), 0, 99)


@pytest.fixture(scope="module", params=[(2, 14), (2, 6), (1, 3)], ids=str)
def sample(request, tmp_path_factory):
    """The ploidy, each position's (strand, base)s, and the folder of the calls, of reads with errors and no variant."""
    (ploidy, depth), folder, rng = request.param, tmp_path_factory.mktemp("confidence"), np.random.default_rng(2)
    betas, reads, columns = rng.choice([0, 0.5, 1], len(BASES)), [], [[] for _ in BASES]
    for number in range(depth * len(BASES) // 100):
        start, strand = int(rng.integers(2, len(BASES) - 102)), int(rng.integers(2))
        read = list(BASES[start : start + 100])
        for at in range(start, start + 100):
            if BASES[at - strand : at - strand + 2] == "CG" and rng.random() < betas[at - strand]:
                read[at - start] = "TA"[strand]
            if rng.random() < 0.004:
                read[at - start] = rng.choice(list("ACGT"))
            columns[at].append((strand, read[at - start]))
        reads.append(Read(f"r{number}", 16 * strand, start, "".join(read), quality=20))
    bam, fasta = write_bam(folder / "a.bam", {"chr1": BASES}, reads), write_fasta(folder / "a.fa", {"chr1": BASES})
    outputs = "-o", folder / "a.vcf", "--gvcf", folder / "a.g.vcf", "--bed", folder / "a.bed"
    options = "--all", "--ml", 1, "--device", "cpu", *(["--haploid", "chr1"] * (ploidy == 1))
    assert tapwood("call", bam, "-r", fasta, *outputs, *options) == 0
    return ploidy, columns, folder


def blocks_of(folder):
    """The start, end and GQ of each block that has reads."""
    rows = [row for row in rows_of(folder / "a.g.vcf") if row[4] == "<*>" and row[9][0] == "0"]
    return [(int(row[1]) - 1, int(row[7][4:]), int(row[9].split(":")[1])) for row in rows]


def candidates_of(folder):
    return {int(row[1]) - 1: int(row[9].split(":")[1]) for row in rows_of(folder / "a.vcf") if row[4] != "."}


@pytest.mark.slow
def test_a_blocks_gq_is_the_lowest_of_its_positions(sample):
    ploidy, columns, folder = sample
    blocks, rejected = blocks_of(folder), candidates_of(folder)
    assert len(blocks) > 20
    assert len({quality for _, _, quality in blocks}) > 8
    for start, end, quality in blocks:
        expected = min(rejected.get(at, confidence(columns, at, ploidy)) for at in range(start, end))
        assert quality == pytest.approx(expected, abs=0.7), (start, end)


def test_a_base_has_one_gq_in_the_bed_the_vcf_and_the_gvcf(sample):
    ploidy, columns, folder = sample
    in_bed = {int(row[1]): int(row[13]) for row in rows_of(folder / "a.bed")}
    in_vcf = {int(row[1]) - 1: int(row[9].split(":")[1]) for row in rows_of(folder / "a.vcf")}
    assert len(in_bed) > 300
    assert in_bed.items() <= in_vcf.items()
    for at in in_bed.keys() - candidates_of(folder):
        assert in_bed[at] == pytest.approx(confidence(columns, at, ploidy), abs=0.7), at
    alone = {start: quality for start, end, quality in blocks_of(folder) if end == start + 1 and start in in_bed}
    assert len(alone) > 2
    assert alone.items() <= in_bed.items()


def test_a_rejected_candidate_has_the_same_model_with_its_own_qualities(sample):
    """Here every base has the quality that counts are taken to have, so outside CpGs the two agree."""
    ploidy, columns, folder = sample
    rejected = {at: gq for at, gq in candidates_of(folder).items() if "G" not in BASES[at + 1] and BASES[at - 1] != "C"}
    assert rejected
    assert rejected == pytest.approx({at: confidence(columns, at, ploidy) for at in rejected}, abs=0.7)
