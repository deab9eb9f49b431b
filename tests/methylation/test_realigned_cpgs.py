"""A cytosine's context is that of its own chromosome."""

import pandas as pd
import pytest
from diploids import BETA, HET, HOM, OTHER_HET, Diploid, needs_bwa, normalised, with_motifs
from libraries import call, rows_of

pytestmark = needs_bwa

SITES = 20


def called(folder, motif, *changes, seed=0):
    """Plant changes of (offset, REF, ALT, copies) in copies of a motif, and check the calls.

    Returns the BED's rows in the motifs, with `start` as an offset.
    """
    bases, places = with_motifs([motif] * SITES, seed)
    variants = [(at + offset, *rest) for at in places for offset, *rest in changes]
    assert call(folder, Diploid(bases, variants, seed).write(folder, depth=50)) == 0
    assert normalised(folder / "a.vcf", folder / "ref.fa") == normalised(folder / "truth.vcf", folder / "ref.fa")
    rows = pd.read_csv(folder / "a.bed", sep="\t", na_values=".")
    offsets = {at + offset: offset for at in places for offset in range(1, len(motif) - 1)}
    return rows[rows.start.isin(offsets)].replace({"start": offsets})


def assert_cpgs(rows, *expected):
    """Every motif has just these rows of (offset, strand, kind), and their pooled β is the planted one."""
    groups = rows.groupby(["start", "strand", "cpg"]).beta_est
    assert groups.count().to_dict() == dict.fromkeys(expected, SITES)
    assert groups.mean().tolist() == pytest.approx([BETA] * len(expected), abs=0.07)


@pytest.mark.parametrize("inserted", ["T", "AAT"])
def test_a_cpg_that_one_chromosome_splits_is_counted_on_the_other(tmp_path, inserted):
    rows = called(tmp_path, "AACGAA", (2, "C", "C" + inserted, HET))
    assert_cpgs(rows, (2, "+", "REF"), (3, "-", "REF"))


@pytest.mark.parametrize("copies", [HET, HOM])
@pytest.mark.parametrize(("motif", "change"), [("AACGGTT", (2, "CG", "C")), ("AACCGTT", (1, "AC", "A"))])
@pytest.mark.slow
def test_the_cytosine_report_keeps_a_cpg_that_a_deletion_moves_out_of_other_contexts(tmp_path, motif, change, copies):
    bed = called(tmp_path, motif, (*change, copies))
    report = pd.read_csv(tmp_path / "a.cx", sep="\t", names=["chr", "pos", "strand", "mod", "unmod", "kind", "bases"])
    in_motifs = report[((report.pos - 1) % 300 < len(motif)) & report.pos.between(600, 600 + 300 * SITES)]
    in_cpgs = in_motifs[(in_motifs.kind == "CG") & ((in_motifs.pos - 1) % 300).between(1, len(motif) - 2)]
    assert in_cpgs["mod"].tolist() == bed.mod_corrected.tolist()
    assert len(in_cpgs) == 2 * SITES
    assert in_motifs[in_motifs.kind != "CG"]["mod"].sum() == 0


def test_an_inserted_cpg_leaves_the_depth_and_quality_of_the_reference_cpg_at_its_place(tmp_path):
    called(tmp_path, "AATCGTT", (2, "T", "TACGA", HET))
    rows = [row for row in rows_of(tmp_path / "a.vcf") if row[7] == "CPG;CPGnovo" and row[4] == "."]
    assert len(rows) >= SITES
    for row in rows:
        fields = dict(zip(row[8].split(":"), row[9].split(":"), strict=True))
        assert int(fields["GQ"]) > 0
        assert int(fields["DP"]) > int(fields["DPM5mC"].split(",")[0])


def test_an_insertion_keeps_its_evidence_though_another_with_an_snv_spells_the_same_bases(tmp_path):
    called(tmp_path, "AACTTA", (2, "C", "CG", HET))
    calls = [row[9].split(":") for row in rows_of(tmp_path / "a.vcf") if row[4] == "CG"]
    assert min(int(fields[2].split(",")[0]) for fields in calls) > 300  # the PL of the reference


def test_a_cpg_that_both_chromosomes_split_has_no_beta(tmp_path):
    rows = called(tmp_path, "AACGAA", (2, "C", "CT", HOM))
    assert len(rows) == 2 * SITES
    assert rows.beta_est.isna().all()


@pytest.mark.parametrize("copies", [HET, HOM])
@pytest.mark.parametrize("change", [(1, "A", "AC"), (2, "C", "CG")])
@pytest.mark.slow
def test_a_cpg_survives_an_insertion_beside_it(tmp_path, change, copies):
    assert_cpgs(called(tmp_path, "AACGTT", (*change, copies)), (2, "+", "REF"), (3, "-", "REF"))


@pytest.mark.parametrize("copies", [HET, HOM])
@pytest.mark.parametrize(
    ("motif", "change", "places"),
    [
        ("AACTTA", (2, "C", "CG"), (2, 3)),  # an inserted G lies at the base after it
        ("AATGAA", (2, "T", "TC"), (2, 3)),  # and an inserted C at its anchor
        ("ATATAT", (2, "A", "ACG"), (2, 3)),
        ("AACATGAA", (2, "CAT", "C"), (2, 5)),
        ("AACTGAA", (2, "CT", "C"), (2, 4)),
    ],
)
@pytest.mark.slow
def test_a_cpg_that_an_indel_makes_is_new_and_no_snv(tmp_path, motif, change, places, copies):
    assert_cpgs(called(tmp_path, motif, (*change, copies)), (places[0], "+", "NEW"), (places[1], "-", "NEW"))


def test_one_cluster_may_make_several_cpgs(tmp_path):
    rows = called(tmp_path, "AACTTAGTAATGAA", (2, "C", "CG", HET), (10, "T", "TC", HET))
    assert_cpgs(rows, (2, "+", "NEW"), (3, "-", "NEW"), (10, "+", "NEW"), (11, "-", "NEW"))


@pytest.mark.parametrize(("motif", "deleted"), [("AACATGAA", "CAT"), ("AACAGTT", "CA")])
def test_converted_fragments_count_for_the_deletion_that_made_their_cpg(tmp_path, motif, deleted):
    called(tmp_path, motif, (2, deleted, "C", HET))
    depths = [row[9].split(":")[4].split(",") for row in rows_of(tmp_path / "a.vcf") if len(row[3]) > 1]
    ref, alt = (sum(map(int, column)) for column in zip(*depths, strict=True))
    assert alt / (ref + alt) == pytest.approx(0.5, abs=0.06)


def test_a_deleted_cpg_is_counted_on_the_chromosome_that_keeps_it(tmp_path):
    assert_cpgs(called(tmp_path, "ATCGAA", (1, "TCG", "T", HET)), (2, "+", "REF"), (3, "-", "REF"))


@pytest.mark.parametrize(("ref", "alt"), [("TG", "CA"), ("CA", "TG")])
def test_two_snvs_make_no_cpg_that_neither_chromosome_has(tmp_path, ref, alt):
    assert called(tmp_path, f"AA{ref}TT", (2, ref[0], alt[0], HET), (3, ref[1], alt[1], HET)).empty


def test_two_snvs_make_a_cpg_only_on_one_chromosome(tmp_path):
    together = called(tmp_path, "TTATAA", (2, "A", "C", HET), (3, "T", "G", HET))
    assert_cpgs(together, (2, "+", "NEW"), (3, "-", "NEW"))
    assert called(tmp_path, "TTATAA", (2, "A", "C", HET), (3, "T", "G", OTHER_HET)).empty
