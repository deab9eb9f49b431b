"""Only the autosomes, and only their true variants, say who a sample is."""

import json
from types import SimpleNamespace

import pytest
from builders import random_bases, tapwood, windows_of, write_bam, write_fasta
from epigenomes import Epigenomes

from tapwood.genotyping.ploidy import autosomes
from tapwood.qc.identity import identity_figures

HUMAN = {"chr1": 248_956_422, "chr21": 46_709_983}


@pytest.mark.parametrize(
    ("chromosomes", "others"),
    [
        (
            HUMAN,
            {"chrX": 156_040_895, "chrM": 16_569, "chrEBV": 171_823, "chr6_GL000251v2_alt": 4_795_265},
        ),
        ({"1": 249_250_621}, {"MT": 16_569, "GL000192.1": 547_496, "NC_007605": 171_823, "hs37d5": 35_477_943}),
        ({"NC_000001.11": 248_956_422}, {"NC_012920.1": 16_569, "HPV16": 7906}),
        ({"1": 196_449_156, "32": 2_500_000}, {"Z": 86_044_486, "W": 9_109_940}),
        ({"Chr1": 30_427_671}, {"ChrC": 154_478, "ChrM": 366_924, "mitochondrion": 1_600_000}),
        ({"I": 230_218, "IV": 1_531_933}, {"NC_001224.1": 85_779}),
        ({"short": 3000}, {"lambda": 48_502, "chrMT": 3000, "Pt": 3000}),
    ],
    ids=["GRCh38", "hs37d5", "RefSeq", "bird", "plant", "yeast", "tiny"],
)
def test_autosomes_are_told_by_name_and_by_length(chromosomes, others):
    assert autosomes(SimpleNamespace(lengths=others | chromosomes), ["lambda"], []) == list(chromosomes)


def test_a_haploid_contig_is_no_autosome_unless_the_organism_is_haploid():
    reference = SimpleNamespace(lengths=HUMAN | {"chrM": 16_569})
    assert autosomes(reference, [], ["chr21"]) == ["chr1"]
    assert autosomes(reference, [], list(reference.lengths)) == list(HUMAN)


def mixture(contig, bases, places, share, depth):
    """Reads in which a share of the molecules has a transversion at each place."""
    snvs = {at: ("ACGT"["ACGT".index(bases[at]) ^ 1], (1, 2)) for at in places}
    with_alt = Epigenomes(bases, snvs).reads(depth=round(depth * share), contig=contig)
    for read in with_alt:
        read.name += ".alt"
    return with_alt + Epigenomes(bases, {}, seed=1).reads(depth=round(depth * (1 - share)), contig=contig)


def qc(folder, contigs, reads):
    files = write_bam(folder / "a.bam", contigs, reads), "-r", write_fasta(folder / "a.fa", contigs)
    assert tapwood("qc", *files, "--json", folder / "qc.json", "-@", 1) == 0
    return json.loads((folder / "qc.json").read_text())


def is_called_mixed(summary):
    return any("no diploid genome" in warning or "contamination is" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(("name", "is_autosome"), [("chrM", False), ("Pt", False), ("chr2", True)])
@pytest.mark.slow
def test_heteroplasmy_is_no_contamination(tmp_path, name, is_autosome):
    person, bases = Epigenomes.at_random(length=24_000, spacing=250), random_bases(16_000, 1)
    reads = person.reads(depth=20) + mixture(name, bases, range(500, 15_500, 250), share=0.8, depth=60)
    found = qc(tmp_path, {"chr1": person.bases, name: bases}, reads)
    assert found["contamination"] < 0.03  # On an autosome it is a loss of heterozygosity.
    assert is_called_mixed(found) == is_autosome


@pytest.mark.parametrize(
    ("places", "share", "is_mixed"),
    [
        (range(1000, 25_000, 2000), 0.3, False),
        ([start + step for start in (5000, 15_000, 25_000) for step in range(0, 900, 60)], 0.3, False),
        ([start + step for start in (5000, 15_000, 25_000) for step in range(0, 900, 60)], 0.8, False),
        (range(1000, 29_000, 600), 0.3, True),
    ],
    ids=["a dozen", "three paralogs", "three deep paralogs", "a mixture"],
)
@pytest.mark.slow
def test_an_inbred_strains_few_heterozygotes_are_not_judged(tmp_path, places, share, is_mixed):
    bases = random_bases(30_000, 3)
    with windows_of(1):
        found = qc(tmp_path, {"chr1": bases}, mixture("chr1", bases, places, share, depth=50))
    assert found["allele_balance"]["imbalanced"] >= 6
    assert found["allele_balance"]["judged"] == is_called_mixed(found) == is_mixed


@pytest.mark.parametrize(("loci", "is_inbred"), [(2500, True), (100_000, False)])
def test_on_a_whole_chromosome_it_is_the_density_of_heterozygotes_that_tells_an_inbred_strain(loci, is_inbred):
    tally = {"genotyped_bases": 200_000_000, "snv_loci": loci, "heterozygous_loci": loci}
    tally |= {"fraction 40 30": 2 * loci, "fraction 40 8": loci}
    snvs = [[1000 * number, *[(30, 10), (30, 10), (8, 32)][number % 3], 0, 80] for number in range(2500)]
    found = identity_figures({"chr1": tally}, {"chr1": snvs}, SimpleNamespace(lengths=HUMAN), [])
    assert found["allele_balance"]["contigs"] == ([] if is_inbred else ["chr1"])
    assert (found["contamination"] is None) == is_inbred


@pytest.mark.parametrize(("name", "more"), [("chrM", {}), ("chrEBV", {}), ("chr21", {"haploid_cytosines": 5000})])
def test_a_panels_sex_is_inferred_against_its_autosomes_alone(name, more):
    tallies = {"chr1": {"depth 100": 600}, "chrX": {"depth 100": 300}, name: {"depth 220": 5000} | more}
    lengths = HUMAN | {"chrX": 156_040_895, "chrM": 16_569, "chrEBV": 171_823}
    found = identity_figures(tallies, {}, SimpleNamespace(lengths=lengths), [])
    assert (found["inferred_sex"], found["sex_depths"]["X"]) == ("female", 1)
