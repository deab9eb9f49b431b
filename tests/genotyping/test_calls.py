"""Calls from a few reads. The forests are replaced by stated probabilities, so that each rule is tested alone."""

from unittest import mock

import numpy as np
import pytest
from builders import (
    EVIDENCE,
    Read,
    alts_of,
    edited,
    molecules,
    random_bases,
    results_of,
    write_bam,
    write_fasta,
)

from tapwood.engine.recipe import Recipe
from tapwood.engine.stages import stages_leading_to
from tapwood.genome.reference import Reference
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.genotyping.settings import CallSettings
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.vcf import format_vcf
from tapwood.runtime.backend import CPU
from tapwood.runtime.errors import TapwoodError

FLANKED = edited(random_bases(300, without_cpg=True), 96, "AAAAAAAAA")


def sequence(middle):
    """`middle` starts at 0-based position 100, which is 101 in the VCF."""
    return edited(FLANKED, 100, middle)


@pytest.fixture
def call(tmp_path):
    def run(bases, reads, ml=(), ceiling=0.99999, **settings):
        bam, fasta = (
            write_bam(tmp_path / "a.bam", {"chr1": bases}, reads),
            write_fasta(tmp_path / "a.fa", {"chr1": bases}),
        )
        settings, model = CallSettings(**settings), mock.Mock(ceilings=lambda: np.full(4, ceiling))
        recipe = Recipe(Reference(fasta), model=model, calling=settings)
        [found] = results_of([bam], fasta, (*EVIDENCE, "costs", "clusters", "cpg_confidence"), recipe=recipe)
        stated = np.array([dict(ml).get(allele, 0.001) for allele in alts_of(found)])
        products = vars(found) | {"probabilities": stated}
        for stage in stages_leading_to(recipe, ["records"], products):
            products |= stage.named(stage.run(recipe, CPU, *map(products.get, stage.takes)))
        records = products["records"]
        vcf, bed = {}, {}
        for line in format_vcf("chr1", records, settings.variants_only).text.tobytes().decode().splitlines():
            _, position, _, *fixed, keys, values = line.split("\t")
            names = ["REF", "ALT", "QUAL", "FILTER", "INFO", *keys.split(":")]
            vcf[int(position) - 1] = dict(zip(names, fixed + values.split(":"), strict=True))
        for line in format_bed("chr1", records, recipe.chemistry.polarity).text.tobytes().decode().splitlines():
            row = dict(zip(BED_HEADER.split(), line.split("\t"), strict=True))
            bed[int(row["start"]), row["strand"]] = row
        return vcf, bed

    return run


def fields(row, names):
    return " ".join(row[name] for name in names.split())


def test_a_plain_cpg_has_a_row_for_each_base_and_no_variant(call):
    vcf, bed = call(sequence("CG"), molecules(sequence("CG"), 10, methylated=0.7))
    assert list(vcf) == [100, 101]
    assert fields(vcf[100], "REF ALT FILTER INFO GT DP AD M5mC DPM5mC ADM5mC") == "C . PASS CPG 0/0 20 20 0.7 10 7"
    assert vcf[100]["QUAL"] == vcf[100]["GQ"] == "29"  # ten OB fragments, each about twice as likely from C/C
    assert " ".join(bed[101, "-"].values()) == "chr1 101 102 . 0.7 - 3 7 10 0 20 G/G 29 29 REF 7 3"


@pytest.mark.parametrize("beta", [0, 0.25, 0.5, 1])
@pytest.mark.parametrize(("variant", "position", "alt"), [("TG", 100, "T"), ("CA", 101, "A")])
def test_a_heterozygous_transition_at_a_cpg_leaves_the_beta_of_the_other_allele(call, beta, variant, position, alt):
    reads = molecules(sequence("CG"), 8, beta) + molecules(sequence(variant), 8)
    vcf, bed = call(sequence("CG"), reads, {(position, alt): 0.99})
    assert fields(vcf[position], "ALT GT QUAL ML") == f"{alt} 0/1 20 0.99"
    assert vcf[position]["AD"] == f"{16 - round(8 * beta)},8"  # converted bases count for neither
    for at, strand in ((100, "+"), (101, "-")):
        assert float(bed[at, strand]["beta_est"]) == float(vcf[at]["M5mC"]) == beta
        assert int(bed[at, strand]["mod_corrected"]) == 8 * beta


def test_genetic_ts_are_not_methylation_when_they_outnumber_the_cs(call):
    _, bed = call(sequence("CG"), molecules(sequence("CG"), 5) + molecules(sequence("TG"), 9), {(100, "T"): 0.99})
    assert fields(bed[100, "+"], "genotype unmod mod beta_est") == "C/T 5 9 0"


def test_a_destroyed_cpg_has_no_beta(call):
    vcf, bed = call(sequence("CG"), molecules(sequence("TG"), 8), {(100, "T"): 0.99})
    assert fields(vcf[100], "GT M5mC DPM5mC") == "1/1 . 0"
    assert [bed[key]["beta_est"] for key in ((100, "+"), (101, "-"))] == ["NA", "NA"]


def test_a_cpg_with_no_informative_fragment_has_no_beta(call):
    _, bed = call(sequence("CG"), [Read("a", 0, 51, sequence("CG")[51:101])])
    assert fields(bed[100, "+"], "unmod coverage beta_est") == "1 1 NA"
    assert fields(bed[101, "-"], "coverage beta_est gt_p_score") == "0 NA 0"


@pytest.mark.parametrize(
    ("ref", "position", "alt"), [("CA", 101, "G"), ("CT", 101, "G"), ("TG", 100, "C"), ("AG", 100, "C")]
)
def test_a_variant_that_makes_a_cpg_gives_both_rows_and_one_variant(call, ref, position, alt):
    reads = molecules(sequence(ref), 8) + molecules(sequence("CG"), 8, 0.75)
    vcf, bed = call(sequence(ref), reads, {(position, alt): 0.99})
    assert {at: row["ALT"] for at, row in vcf.items()} == {position: alt, 201 - position: "."}
    assert {row["INFO"] for row in vcf.values()} == {"CPGnovo"}
    assert {key: fields(row, "cpg beta_est") for key, row in bed.items()} == {
        (100, "+"): "NEW 0.75",
        (101, "-"): "NEW 0.75",
    }


def test_a_converted_base_counts_for_the_allele_it_came_from(call):
    vcf, _ = call(sequence("AG"), molecules(sequence("AG"), 8) + molecules(sequence("CG"), 8, 1), {(100, "C"): 0.99})
    assert fields(vcf[100], "ALT GT AD") == "C 0/1 16,16"


def test_a_rejected_allele_makes_no_cpg_and_is_listed_only_on_request(call):
    reads = molecules(sequence("CA"), 10) + molecules(sequence("CG"), 1)
    assert call(sequence("CA"), reads, {(101, "G"): 0.2}) == ({}, {})
    vcf, bed = call(sequence("CA"), reads, {(101, "G"): 0.2}, all_candidates=True)
    assert (fields(vcf[101], "ALT FILTER GT ML QUAL INFO"), bed) == ("G LowML 0/0 0.2 0.97 .", {})


def test_one_base_in_two_cpgs_gives_the_reference_one_first(call):
    reads = molecules(sequence("CCG"), 8, 0.25) + molecules(sequence("CGG"), 8, 1)
    vcf, bed = call(sequence("CCG"), reads, {(101, "G"): 0.99})
    assert fields(vcf[101], "INFO GT M5mC DPM5mC ADM5mC") == "CPG;CPGnovo 0/1 0.25,1 8,8 2,8"
    assert [(*key, row["cpg"]) for key, row in bed.items()] == [
        (100, "+", "NEW"),
        (101, "-", "NEW"),
        (101, "+", "REF"),
        (102, "-", "REF"),
    ]


@pytest.mark.parametrize(("haplotypes", "beta"), [(("CG", "TA"), "1"), (("CA", "TG"), "NA")])
def test_two_heterozygotes_in_one_cpg_are_phased_by_the_fragments(call, haplotypes, beta):
    reads = [read for haplotype in haplotypes for read in molecules(sequence(haplotype), 8, 1)]
    _, bed = call(sequence("CG"), reads, {(100, "T"): 0.99, (101, "A"): 0.99})
    assert [row["beta_est"] for row in bed.values()] == [beta, beta]


@pytest.mark.parametrize(("ref", "alt", "called"), [("CA", "TG", (101, "G")), ("TG", "CA", (100, "C"))])
def test_half_of_an_exchanged_pair_makes_no_cpg_when_the_other_half_is_rejected(call, ref, alt, called):
    vcf, bed = call(sequence(ref), molecules(sequence(ref), 8) + molecules(sequence(alt), 8), {called: 0.99})
    assert ([*vcf], bed) == ([called[0]], {})


def test_adjacent_snvs_have_equal_copies_unless_the_fragments_insist(call):
    def genotypes(*others):
        reads = molecules(sequence("CA"), 12) + [read for some in others for read in some]
        vcf, _ = call(sequence("TG"), reads, {(100, "C"): 0.99, (101, "A"): 0.99})
        return [row["GT"] for row in vcf.values()]

    few_on_ob = molecules(sequence("TG"), 6, strands="T"), molecules(sequence("TG"), 1, strands="B", label="b")
    assert genotypes(*few_on_ob) == ["0/1", "0/1"]
    assert genotypes(molecules(sequence("CG"), 12, 0.5)) == ["1/1", "0/1"]


def test_a_site_holds_its_two_best_passing_alleles(call):
    reads = molecules(sequence("T"), 6) + molecules(sequence("G"), 5) + molecules(sequence("C"), 1)
    vcf, _ = call(sequence("A"), reads, {(100, "T"): 0.9, (100, "G"): 0.99, (100, "C"): 0.6})
    assert fields(vcf[100], "ALT GT AD ML QUAL DP") == "G,T 1/2 0,10,12 0.99,0.9 20 24"
    likelihoods = list(map(int, vcf[100]["PL"].split(",")))
    assert (len(likelihoods), likelihoods.index(0)) == (6, 4)


def test_haploid_calls_have_one_allele(call):
    vcf, bed = call(sequence("CG"), molecules(sequence("CT"), 6), {(101, "T"): 0.99}, haploid=("chr1",))
    assert (vcf[100]["GT"], vcf[101]["GT"], bed[101, "-"]["genotype"]) == ("0", "1", "T")
    assert vcf[101]["PL"].split(",")[1:] == ["0"]
    reads = molecules(sequence("A"), 6) + molecules(sequence("T"), 3)
    vcf, _ = call(sequence("A"), reads, {(100, "T"): 0.99}, haploid=("chr1",), all_candidates=True)
    assert fields(vcf[100], "FILTER GT") == "NotHaploid 0"


def test_the_vcf_keeps_only_what_is_asked_for(call):
    bases = sequence("CGAAA")
    reads, ml = molecules(sequence("CTAAT"), 6), {(101, "T"): 0.99, (104, "T"): 0.99}
    assert list(call(bases, reads, ml)[0]) == [100, 101, 104]
    assert list(call(bases, reads, ml, variants_only=True)[0]) == [101, 104]
    assert list(call(bases, reads, ml, cpgs_only=True)[0]) == [100, 101]
    assert list(call(bases, reads, ml, variants_only=True, cpgs_only=True)[0]) == [101]


def test_cpgs_at_the_ends_of_a_contig_have_both_rows(call):
    bases = "CG" + "A" * 60 + "CG"
    _, bed = call(bases, [Read("a", 0, 0, bases), Read("b", 16, 0, bases)])
    assert list(bed) == [(0, "+"), (1, "-"), (62, "+"), (63, "-")]


def test_a_male_is_haploid_on_y_and_on_x_outside_the_pseudo_autosomal_regions(tmp_path):
    reference = Reference(write_fasta(tmp_path / "a.fa", {"chr1": "ACGT"}))
    reference.lengths |= {"chrX": 156_040_895, "chrY": 1000}
    haploid = haploid_regions(reference, CallSettings(sex="male"))
    assert list(haploid) == ["chrX", "chrY"]
    assert haploid.contains("chrX", np.array([2_781_478, 2_781_479, 155_701_381, 155_701_382])).tolist() == [0, 1, 1, 0]
    assert not haploid_regions(reference, CallSettings(sex="female"))
    with pytest.raises(TapwoodError, match="chrM"):
        haploid_regions(reference, CallSettings(haploid=("chrM",)))
