"""Which strand a fragment is from, and what follows when its flags do not tell."""

import dataclasses

import numpy as np
import pysam
import pytest
from builders import Read, edited, random_bases, write_bam, write_fasta
from libraries import CPG, Library, call, header_of, pooled_beta, rate_of, rows_of

BETA = rate_of(CPG, "CGA")


def assert_sound(folder, sample, convention):
    assert max(sample.errors(folder / "a.vcf")) <= 1
    assert pooled_beta(folder / "a.bed") == pytest.approx(BETA, abs=0.01)
    assert header_of(folder / "a.vcf")["tapwoodStrandConvention"] == convention


def as_cram(bam):
    cram = bam.with_suffix(".cram")
    pysam.view("-C", "-T", str(bam.with_name("ref.fa")), "-o", str(cram), str(bam), catch_stdout=False)
    pysam.index(str(cram))
    return cram


def test_each_file_has_its_own_convention_though_their_groups_share_a_name(tmp_path):
    sample = Library()
    reversed_reads = [dataclasses.replace(read, name=f"x{read.name}") for read in sample.reads(6, reverse=True)]
    lanes = [sample.write(tmp_path, reads, name)[0] for name, reads in (("a", sample.reads(24)), ("b", reversed_reads))]
    assert call(tmp_path, *lanes) == 0
    assert_sound(tmp_path, sample, "mixed")


@pytest.mark.parametrize("stored", [lambda bam: bam, as_cram])
def test_each_read_group_has_its_own_convention(tmp_path, capsys, stored):
    sample = Library()
    reads = sample.reads(15, "a") + sample.reads(15, "b", reverse=True)
    assert call(tmp_path, stored(sample.write(tmp_path, reads, groups="abc")[0])) == 0
    assert_sound(tmp_path, sample, "mixed")
    assert "(read group b)" in capsys.readouterr().err


@pytest.mark.parametrize("stored", [lambda bam: bam, as_cram])
@pytest.mark.parametrize("tag", ["XG", "XR"])
@pytest.mark.slow
def test_tags_make_a_non_directional_library_callable(tmp_path, tag, stored):
    sample = Library()
    assert call(tmp_path, stored(sample.write(tmp_path, sample.reads(directional=False, tag=tag))[0])) == 0
    assert_sound(tmp_path, sample, "tags")


def test_tags_that_the_reads_contradict_are_not_used(tmp_path, capsys):
    sample = Library()
    assert call(tmp_path, sample.write(tmp_path, sample.reads(tag="lying"))[0]) == 0
    assert_sound(tmp_path, sample, "standard")
    assert "contradict their strand tags" in capsys.readouterr().err


def test_the_wrong_strands_share_is_measured_and_allowed_for(tmp_path):
    """The errors are pooled, since a few such fragments that meet by chance give false calls in twos and threes."""
    errors = []
    for share in (0.02, 0.05, 0.1):
        sample = Library(wrong_strand=share)
        assert call(tmp_path, sample.write(tmp_path)[0]) == 0
        header = header_of(tmp_path / "a.vcf")
        assert header["tapwoodStrandConvention"] == "standard"
        assert float(header["tapwoodWrongStrand"]) == pytest.approx(share, rel=0.25)
        assert pooled_beta(tmp_path / "a.bed") == pytest.approx(BETA, abs=0.01)
        errors += sample.errors(tmp_path / "a.vcf")
    assert sum(errors) <= 3


@pytest.mark.parametrize(("beta", "share"), [(0.85, 0.2), (0.85, 0.5), (0.3, 0.5), (0.04, 0.5)])
def test_without_tags_a_fragments_own_bases_tell_its_strand_however_little_is_methylated(tmp_path, beta, share):
    sample = Library({"CG.": beta}, wrong_strand=share)
    assert call(tmp_path, sample.write(tmp_path)[0]) == 0
    assert header_of(tmp_path / "a.vcf")["tapwoodStrandConvention"] == "non-directional"
    assert max(sample.errors(tmp_path / "a.vcf")) <= 1
    assert pooled_beta(tmp_path / "a.bed") == pytest.approx(rate_of({"CG.": beta}, "CGA"), abs=0.012)


def test_a_fragment_that_shows_no_strand_neither_refutes_a_new_cpg_nor_vouches_for_an_old_one(tmp_path):
    """Conversion at a CpG that a variant made is no vote, so half of its fragments lie on the wrong strand."""
    left, right = random_bases(3000, 1), random_bases(3000, 2)
    bare = [random_bases(300, seed, without_cpg=True) for seed in (3, 4, 5)]
    bases, at = f"{left}{bare[0]}ACTT{bare[1]}ACGT{bare[2]}{right}", len(left) + 302
    sample, rng, reads = edited(bases, at, "G"), np.random.default_rng(0), []
    for number, start in enumerate(rng.integers(0, len(bases) - 100, 2600).tolist()):
        converted = sample.replace("CG", rng.choice(["TG", "CA", "TG", "CA", "CG"]))
        reads.append(Read(str(number), 16 * (number % 2), start, converted[start : start + 100]))
    write_fasta(tmp_path / "ref.fa", {"chr1": bases})
    assert call(tmp_path, write_bam(tmp_path / "a.bam", {"chr1": bases}, reads)) == 0
    calls = [(int(row[1]) - 1, row[4], row[9][:3]) for row in rows_of(tmp_path / "a.vcf") if row[4] != "."]
    assert calls == [(at, "G", "1/1")]
    [lone] = [row for row in rows_of(tmp_path / "a.bed") if int(row[1]) == at + 303]
    assert int(lone[13]) < 20


def panel(folder, betas, **options):
    sample = Library(betas, spacing=10**6)
    sample.snvs = {}
    sample.write(folder, sample.reads(starts=[2000, 7000] * 150, insert=100, **options))
    return sample


def test_a_small_reversed_panel_is_seen_to_be_so(tmp_path):
    sample = panel(tmp_path, CPG, reverse=True)
    assert call(tmp_path, tmp_path / "reads.bam") == 0
    assert sample.errors(tmp_path / "a.vcf") == (0, 0)
    assert header_of(tmp_path / "a.vcf")["tapwoodStrandConvention"] == "reversed"


def test_a_panel_that_tells_too_little_says_so(tmp_path, capsys):
    panel(tmp_path, {})
    assert call(tmp_path, tmp_path / "reads.bam") == 0
    assert "too little methylation to tell the strands by" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda read: {"mate_start": read.mate_start - 20},
        lambda read: {"mate_start": 0},
        lambda read: {"name": f"{read.name}/{1 if read.flag & 64 else 2}"},
    ],
)
def test_overlapping_mates_count_once_whatever_their_mate_positions_and_suffixes(tmp_path, change):
    sample = Library(length=3000)
    reads = sample.reads(insert=130, starts=range(100, 2800, 5))
    assert call(tmp_path, sample.write(tmp_path, [dataclasses.replace(read, **change(read)) for read in reads])[0]) == 0
    rows = rows_of(tmp_path / "a.bed")
    assert len(rows) > 100
    for row in rows:  # the first pair is a duplicate
        assert int(row[10]) == sum(start <= int(row[1]) < start + 130 for start in range(105, 2800, 5))
