"""The cohort's VCF, held to what was planted and to each sample's own calls."""

import logging
import resource
import shutil
import subprocess

import numpy as np
import pysam
import pytest
from builders import edited, lines_of, molecules, random_bases, tapwood, write_bam, write_fasta
from diploids import Diploid, with_motifs
from panels import Panel, records_of

from tapwood.cohort import union
from tapwood.cohort.genotypes import MOST_ALTS, genotype_together, record_starts
from tapwood.genotyping.copies import unobserved_copies
from tapwood.pipeline.jobs import cohort
from tapwood.runtime.errors import TapwoodError

NAMES = ["child", "father", "mother", "stranger"]


@pytest.fixture(scope="module")
def panel(trio, tmp_path_factory):
    _, folder, fasta = trio
    panel = Panel(tmp_path_factory.mktemp("panel"), fasta)
    for name in NAMES:
        panel.add(name, folder / f"{name}.bam", phase=True)
    return panel


def test_every_genotype_is_the_planted_one_and_has_its_own_evidence(trio, panel):
    people, records = trio[0], records_of(panel.cohort_vcf(NAMES, unfinished={"x": "it\nbroke"}))
    assert records.keys() == {at for own in people.copies.values() for at, has in own.items() if any(has)}
    qualities = []
    for at, record in records.items():
        assert record.alts == (people.alts[at],)
        assert (record.info["AN"], record.info["AC"]) == (8, (sum(sum(own["GT"]) for own in record.samples.values()),))
        for name, own in record.samples.items():
            copies = sum(people.copies[name].get(at, ()))
            assert (sum(own["GT"]), own.phased, own["PL"][copies]) == (copies, False, 0)
            assert 8 < sum(own["AD"]) <= own["DP"]
            qualities += [own["GQ"]] * (copies == 0)
    assert np.mean(np.array(qualities) >= 30) > 0.95
    assert "##tapwoodUnfinished=left out: x (it%0Abroke)\n" in str(record.header)


def test_a_new_sample_costs_the_others_only_its_new_alleles(trio, panel, caplog):
    for path in panel.folder.glob("*.observed"):
        path.unlink()
    at_once = lines_of(panel.cohort_vcf(NAMES))
    for path in panel.folder.glob("*.observed"):
        path.unlink()
    before = len(lines_of(panel.cohort_vcf(NAMES[:3])))
    with caplog.at_level(logging.INFO, "tapwood.cohort.observed"):
        assert lines_of(panel.cohort_vcf(NAMES)) == at_once
    assert 0 < len(at_once) - before < 20
    counts = [record.args[0] for record in caplog.records if record.name == "tapwood.cohort.observed"]
    assert counts[-4:] == [str(len(at_once) - before)] * 3 + [str(len(at_once))]


def test_a_sample_with_other_reads_is_observed_afresh(trio, tmp_path):
    people, folder, fasta = trio
    panel, bam = Panel(tmp_path, fasta), tmp_path / "a.bam"
    for name in ("father", "stranger"):
        for suffix in ("", ".bai"):
            shutil.copy(folder / f"{name}.bam{suffix}", f"{bam}{suffix}")
        panel.add("a", bam)
        found = {at: sum(record.samples[0]["GT"]) for at, record in records_of(panel.cohort_vcf(["a"])).items()}
        assert found == {at: sum(has) for at, has in people.copies[name].items() if any(has)}


def test_blocks_shards_and_windows_change_nothing(panel, monkeypatch, windows_of_a_tile):
    whole = lines_of(panel.cohort_vcf(NAMES))
    monkeypatch.setattr(union, "_BLOCK", 7)
    for path in panel.folder.glob("*.observed"):
        path.unlink()
    assert lines_of(panel.cohort_vcf(NAMES, shards=30)) == whole


def test_more_samples_than_may_have_open_files(panel, tmp_path):
    observed, names = panel.observe(NAMES) * 100, list(map(str, range(400)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, limits[1]))
    try:
        cohort.cohort_shard(panel.union, observed, names, {}, panel.fasta, 0, 1, 2, tmp_path / "a.vcf")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert {record.info["AN"] for record in records_of(tmp_path / "a.vcf").values()} == {800}


def test_observations_of_another_union_are_refused(panel, tmp_path):
    stale = shutil.copy(panel.observe(NAMES[:1])[0], tmp_path)
    panel.observe(NAMES)
    with pytest.raises(TapwoodError, match="not of the alleles"):
        cohort.cohort_shard(panel.union, [tmp_path / stale], ["a"], {}, panel.fasta, 0, 1, 1, tmp_path / "a.vcf")
    assert not (tmp_path / "a.vcf").exists()


def test_deletions_several_alleles_regions_and_ploidy(tmp_path):
    bases, (one, two, three) = with_motifs(["GATCCTAGGT", "TCAGT", "TG" + "CA" * 8 + "GT"], seed=3)
    people = {
        "deleted": [(one, "GATCCTAG", "G", (1, 0)), (one + 3, "C", "A", (0, 1)), (three + 1, "GCA", "G", (1, 1))],
        "mixed": [(two + 2, "A", "C", (1, 0)), (two + 2, "A", "T", (0, 1)), (three + 1, "G", "GCACA", (0, 1))],
        "haploid": [(two + 2, "A", "T", (1, 1))],
    }
    people["deleted"].sort()
    panel = Panel(tmp_path, write_fasta(tmp_path / "ref.fa", {"chr1": bases}))
    for seed, (name, variants) in enumerate(people.items()):
        (folder := tmp_path / name).mkdir()
        sample = Diploid(bases, [each for each in variants if each[0] != one + 3], seed)
        if name == "deleted":
            sample.haplotypes[1] = sample.haplotypes[1][: one + 3] + "A" + sample.haplotypes[1][one + 4 :]
        more = {"haploid": ("chr1",), "regions": [f"chr1:1-{three - 100}"]} if name == "haploid" else {}
        panel.add(name, sample.write(folder), **more)
    query = ["bcftools", "query", "-f", r"%REF %ALT[ %GT]\n", panel.cohort_vcf(list(people))]
    *lines, repeat = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[1:] == ["C A 1/. 0/0 0", "A C,T 0/0 1/2 2"]
    assert lines[0].split()[2:] == ["0/1", "0/0", "0"]
    assert repeat in ("GCA G,GCACACA 1/1 0/2 .", "GCA GCACACA,G 2/2 0/1 .")


def test_reads_that_cannot_span_a_repeat_do_not_vouch_for_it(tmp_path):
    bases, places = with_motifs(["TG" + "CA" * 30 + "GT", "TC" + "GATA" * 15 + "CC"], seed=4)
    variants = [(places[0] + 1, "GCACA", "G", (1, 1)), (places[1] + 1, "C", "CGATA", (1, 1))]
    panel = Panel(tmp_path, write_fasta(tmp_path / "ref.fa", {"chr1": bases}))
    for name, length in ("long", 150), ("short", 50):
        (tmp_path / name).mkdir()
        panel.add(name, Diploid(bases, variants).write(tmp_path / name, length=length))
    records = [
        record for record in records_of(panel.cohort_vcf(["long", "short"])).values() if record.start - 1 in places
    ]
    assert [record.samples["long"]["GT"] for record in records] == [(1, 1)] * 2
    assert all(own["GT"] != (0, 0) or own["GQ"] < 10 for record in records for own in [record.samples["short"]])


def test_a_cohort_without_variants_has_a_vcf_without_records(tmp_path):
    contigs = {"chr1": random_bases(400)}
    panel = Panel(tmp_path, write_fasta(tmp_path / "ref.fa", contigs))
    panel.add("a", write_bam(tmp_path / "a.bam", contigs, molecules(contigs["chr1"], 10, 0.8)))
    with pysam.VariantFile(panel.cohort_vcf(["a"], shards=2)) as file:
        assert (list(file.header.samples), list(file)) == (["a"], [])


def last_genotype(others, own, pooled=True):
    """The genotype and GQ of a sample with some costs, after others that have sure numbers of copies."""
    table = unobserved_copies(np.full(len(others) + 1, 2))[None]
    table["costs"][0], table["is_known"] = [*([99 * (n != copies) for n in range(3)] for copies in others), own], True
    joint = genotype_together(table, np.array([0, 1]), pooled)
    return int(joint.genotypes[0, -1].sum()), int(joint.qualities[0, -1])


def test_the_others_decide_what_a_samples_own_reads_leave_open():
    one_fragment, common = (15, 0, 60), [0, 1, 1, 2] * 5
    assert last_genotype(common, one_fragment) == (1, 17)  # Heterozygotes are nearly twice as likely as 0/0.
    assert last_genotype([0] * 20, one_fragment) == last_genotype(common, one_fragment, pooled=False) == (0, 5)
    assert last_genotype([0] * 500, (21, 0, 60)) == (1, 1)  # The only carrier keeps its own call.
    assert last_genotype([0] * 500, (0, 0, 3)) == (0, 9)  # The prior alone gives no GQ of 10.
    assert [last_genotype(others, (60, 0, 3))[0] for others in (common, [0, 2] * 20)] == [1, 2]


def test_one_stray_fragment_opposite_a_deletion_is_no_allele():
    table = unobserved_copies(np.full(9, 2))[None]
    table["costs"][0], table["is_known"], table["deleted"][0, -1] = [*[(99, 99, 0)] * 8, (0, 2, 360)], True, 1
    table["costs"][0, :6] = 99, 0, 99
    assert genotype_together(table, np.array([0, 1]), pooled=True).genotypes[0, -1].tolist() == [0, -1]


def test_an_snv_opposite_a_deletion_is_drawn_by_haplotype(tmp_path, capsys):
    bases, (one,) = with_motifs(["GATCCTAGGT"], seed=3)
    near = bases.index("A", one + 40)
    sample = Diploid(bases, [(one, "GATCCTAG", "G", (1, 0)), (near, "A", "C", (1, 0))])
    sample.haplotypes[1] = edited(sample.haplotypes[1], one + 3, "A")
    bam, fasta = sample.write(tmp_path), write_fasta(tmp_path / "ref.fa", {"chr1": bases})
    assert tapwood("explain", bam, "-l", f"chr1:{one - 50}-{near + 50}", "-r", fasta) == 0
    assert f"{one + 4}:indel" in capsys.readouterr().out


def test_a_site_with_many_alts_has_further_records():
    keys = np.array([5 << 32, *((5 << 32 | 1 << 31) + np.arange(MOST_ALTS + 1)), 6 << 32])
    assert record_starts(keys).tolist() == [0, 1, 1 + MOST_ALTS, 2 + MOST_ALTS, 3 + MOST_ALTS]
