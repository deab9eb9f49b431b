import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from builders import Read, edited, evidence_of, molecules, random_bases, random_reads, write_bam, write_fasta
from scipy.stats import chi2_contingency, entropy

from tapwood.chemistry.conversion import CLASS_NAMES
from tapwood.chemistry.rates import Chemistry
from tapwood.evidence import layout
from tapwood.evidence.layout import unpack
from tapwood.features.columns import FEATURE_NAMES, UNDEFINED
from tapwood.features.extract import FeatureExtractor
from tapwood.features.likelihood import genotype_index
from tapwood.genome.bases import LETTERS

PLAIN = edited(random_bases(300, without_cpg=True), 98, "AACGTT")


def parsed(tmp_path, bases, reads):
    bam = write_bam(tmp_path / "reads.bam", {"chr1": bases}, reads)
    return evidence_of([bam], write_fasta(tmp_path / "ref.fa", {"chr1": bases}))[0][1]


def extract(evidence, device="cpu", chemistry=None):
    return FeatureExtractor(chemistry or Chemistry(), device).extract(evidence)


def row_of(features, position, alt):
    (row,) = np.flatnonzero(
        (features.alleles["position"] == position) & (features.alleles["alt"] == LETTERS.index(alt))
    )
    kind = CLASS_NAMES[features.alleles["kind"][row]]
    return dict(zip(FEATURE_NAMES, features.table[row].tolist(), strict=True)) | {"kind": kind}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    bases = random_bases(700, 5)
    return parsed(tmp_path_factory.mktemp("noisy"), bases, random_reads(bases, 150, 5))


def naive_likelihood(site, words, genotype, chemistry):
    """The model in floating point, in phreds."""
    prior, total = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100, 0
    for strand, (kept, turned, partner, field) in enumerate(
        [("C", "T", "G", layout.AFTER), ("G", "A", "C", layout.BEFORE)]
    ):
        by_beta = np.ones(11)
        for word in words[unpack(words, layout.STRAND) == strand]:
            base, neighbour = LETTERS[unpack(word, layout.BASE)], LETTERS[unpack(word, field)]
            most = 10 if unpack(word, layout.TO_CLIP) < 5 or unpack(word, layout.MATES_DIFFER) else 40
            error = 10 ** (-np.clip(min(unpack(word, layout.QUALITY), unpack(word, layout.MAPQ)), 2, most) / 10)
            beta = np.linspace(0, 1, 11) * (site["in_cpg"][strand] if neighbour == "N" else neighbour == partner)
            rate = beta * chemistry.conversion_rate + (1 - beta) * chemistry.background_rate
            molecules = [{kept: 1 - rate, turned: rate} if allele == kept else {allele: 1} for allele in genotype]
            share = sum(molecule.get(base, 0) for molecule in molecules) / 2
            by_beta *= share * (1 - error) + (1 - share) * error / 3
        total += 10 * np.log10(prior @ by_beta)
    return total


def test_likelihoods_equal_the_model_in_floating_point(noisy):
    chemistry = Chemistry(0.95, 0.01)
    likelihoods = extract(noisy, chemistry=chemistry).likelihoods
    assert noisy.sites["in_cpg"].sum() > 10
    for index, site in enumerate(noisy.sites):
        words, expected = noisy.observations[noisy.starts[index] : noisy.starts[index + 1]], np.zeros(10)
        for one, other in itertools.combinations_with_replacement(range(4), 2):
            expected[genotype_index(one, other)] = naive_likelihood(
                site, words, LETTERS[one] + LETTERS[other], chemistry
            )
        assert likelihoods[index] / 100 == pytest.approx(expected.max() - expected, abs=0.3)


def test_a_worked_heterozygote_at_a_methylated_cpg(tmp_path):
    reads = molecules(PLAIN, 8, methylated=0.75) + molecules(edited(PLAIN, 100, "T"), 6)
    row = row_of(extract(parsed(tmp_path, PLAIN, reads)), 100, "T")
    expected = {
        "kind": "cpg",
        "depth": 28,
        "ref_reads_fragments": 10,  # two unconverted on OT, and eight on OB
        "alt_reads_fragments": 6,
        "alt_reads_own_strand_fragments": 0,
        "ambiguous_fraction": 12 / 28,
        "clear_depth": 14,
        "clear_alt_fraction": 6 / 14,
        "clear_balance": -4 / 14,
        "own_strand_turned_fraction": 12 / 14,
        "partner_depth": 8,
        "partner_beta": 0.75,
        "alt_reads_mean_quality": 35,
        "strand_bias": chi2_contingency([[0, 6], [2, 8]], correction=False).statistic,
        "is_transition": 1,
        "ref_run": 1,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["entropy"] == pytest.approx(entropy([PLAIN[80:121].count(b) for b in "ACGT"], base=2), abs=1e-3)
    assert row["margin"] > 100 > 0 > row["homozygous_margin"]


def test_repeats_are_measured_with_each_allele_and_missing_reads_are_undefined(tmp_path):
    bases = edited(PLAIN, 90, "GCACACACACTCACAG")
    row = row_of(extract(parsed(tmp_path, bases, molecules(edited(bases, 100, "A"), 3))), 100, "A")
    assert (row["alt_repeat"], row["nearby_repeat"], row["kind"]) == (14, 9, "other")
    assert row["ref_repeat"] < 9
    assert row["ref_reads_mean_quality"] == UNDEFINED


@pytest.mark.parametrize(
    ("context", "alt", "kind"), [("ACG", "T", "cpg"), ("ATG", "C", "denovo"), ("CCG", "G", "denovo")]
)
def test_an_allele_and_its_mirror_on_the_other_strand_have_the_same_features(tmp_path, context, alt, kind):
    def mirror(text):
        return text[::-1].translate(str.maketrans("ACGT", "TGCA"))

    bases = edited(PLAIN, 99, context)
    reads = (
        molecules(bases, 7, 0.6)
        + molecules(edited(bases, 100, alt), 5, 0.4)
        + molecules(bases, 2, strands="T", label="x")
    )
    mirrored = [Read(r.name, r.flag ^ 16, len(bases) - r.start - 100, mirror(r.bases)) for r in reads]
    row = row_of(extract(parsed(tmp_path, bases, reads)), 100, alt)
    assert row["kind"] == kind
    assert row == row_of(extract(parsed(tmp_path, mirror(bases), mirrored)), len(bases) - 101, mirror(alt))


def test_a_batch_of_windows_gives_each_its_own_features(demo):
    parts = [evidence for _, evidence in evidence_of([demo / "control.bam"], demo / "reference.fa", window_bytes=1)]
    parts.insert(2, layout.Evidence.empty())
    for features, evidence in zip(FeatureExtractor(Chemistry(), "cpu").extract_batch(parts), parts, strict=True):
        assert_same(features, extract(evidence))


def test_no_feature_is_nan(noisy):
    assert np.isfinite(extract(noisy).table).all()


def assert_same(features, expected):
    assert np.array_equal(features.alleles, expected.alleles)
    assert np.array_equal(features.likelihoods, expected.likelihoods)
    assert np.array_equal(features.table.view(np.uint32), expected.table.view(np.uint32))


@pytest.mark.gpu
@pytest.mark.parametrize("sites", [0, 1, 31, 32, 33, None])
def test_the_gpu_equals_the_cpu_at_awkward_sizes(noisy, sites):
    some = noisy._replace(sites=noisy.sites[:sites], starts=noisy.starts[: None if sites is None else sites + 1])
    assert_same(extract(some, "gpu"), extract(some))


@pytest.mark.gpu
def test_the_gpu_equals_the_cpu_on_a_whole_sample(demo):
    for _, evidence in evidence_of([demo / "control.bam"], demo / "reference.fa"):
        assert_same(extract(evidence, "gpu"), extract(evidence))


@pytest.mark.gpu
def test_many_threads_may_be_the_first_to_launch_a_kernel(noisy):
    script = (
        "import pickle, sys; from tapwood.features.extract import *; from tapwood.runtime.threads import ordered_map;"
        "found = ordered_map(FeatureExtractor(Chemistry(), 'gpu').extract, [pickle.load(sys.stdin.buffer)] * 16, 16);"
        "pickle.dump(list(found), sys.stdout.buffer)"
    )
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(noisy), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for features in pickle.loads(done.stdout):
        assert_same(features, extract(noisy))
