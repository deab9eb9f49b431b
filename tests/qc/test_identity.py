"""Mixtures, tumours, sexes and panels whose make-up is known."""

import numpy as np
import pysam
import pytest
from builders import molecules, random_bases, write_bam, write_fasta
from libraries import Library

from tapwood.qc.fractions import estimate_contamination
from tapwood.qc.identity import identity_warnings
from tapwood.qc.limits import judge
from tapwood.qc.settings import FAILING, Limits
from tapwood.qc.snv_counts import SNV_COUNTS


def says(summary, words):
    return any(words in warning for warning in summary["warnings"])


@pytest.mark.parametrize("share", [0, 0.05, 0.2, 0.5])
@pytest.mark.slow
def test_a_mixture_of_two_people_is_measured(demo, qc, tmp_path, share):
    parts = [tmp_path / "own.bam", tmp_path / "other.bam"]
    for name, kept, part in zip(("control", "patient"), (1 - share, share), parts, strict=True):
        pysam.view("-b", f"--subsample={kept or 1e-9}", "-o", str(part), str(demo / f"{name}.bam"), catch_stdout=False)
        pysam.index(str(part))
    found = qc(parts, demo / "reference.fa")
    if share == 0.5:
        assert (found["contamination"] or share) > 0.2
        assert says(found, "no diploid genome gives")
        return
    assert found["contamination"] == pytest.approx(share, rel=1 / 3, abs=0.005)
    assert says(found, "contamination is") == (share > 0)
    assert (found["status"] == "fail") == (share > 0.1)


def estimate_for_a_population(depth, share, seed, sites=200_000, repeats=1):
    rng = np.random.default_rng(seed)
    copies = rng.binomial(2, rng.beta(0.4, 1.0, sites), (2, sites))
    depths = rng.poisson(depth, sites)
    refs = rng.binomial(depths, np.clip(1 - [1 - share, share] @ copies / 2, 0.001, 0.999))
    rows = np.zeros(sites, SNV_COUNTS)
    rows["refs"], rows["alts"], rows["third_bases"], rows["third_chances"] = refs, depths - refs, 1, 1000
    rows = np.tile(rows[rows["alts"] >= 3], repeats)
    rows["position"] = 1000 * np.arange(len(rows))
    return estimate_contamination([rows])


@pytest.mark.parametrize(("depth", "share"), [(10, 0), (10, 0.02), (10, 0.2), (30, 0.02), (30, 0.1)])
def test_the_estimate_holds_for_people_who_share_variants(depth, share):
    assert estimate_for_a_population(depth, share, seed=depth).share == pytest.approx(share, rel=1 / 3, abs=0.005)


@pytest.mark.parametrize("seed", range(6))
def test_a_slight_misfit_does_not_decide_the_estimate_of_a_whole_genome(seed):
    """Repeated, the chance in a small tally is a misfit that more sites do not average out."""
    found = estimate_for_a_population(10, 0.05, seed, sites=50_000, repeats=10)
    assert found.share == pytest.approx(0.05, rel=1 / 3)
    assert found.interval[0] < 0.05 < found.interval[1]


@pytest.mark.parametrize("gained", [False, True])
@pytest.mark.slow
def test_a_third_copy_of_a_haplotype_gives_fractions_that_are_warned_of(qc, tmp_path, gained):
    library = Library(length=30_000, spacing=150)
    reads = library.reads(depth=40)
    library.haplotypes[1], library._rates[1] = library.haplotypes[0], library._rates[0]
    bam, fasta = library.write(tmp_path, reads + library.reads(depth=40 * gained, group="h"), groups="gh")
    assert says(qc([bam], fasta), "no diploid genome gives") == gained


@pytest.mark.parametrize(("x", "y", "sex"), [(20, 0, "female"), (10, 10, "male"), (10, 0, "male"), (20, 10, None)])
@pytest.mark.slow
def test_sex_is_inferred_from_depth(qc, tmp_path, x, y, sex):
    library, reads = Library(length=8000), []
    for contig, depth in {"chr1": 20, "chrX": x, "chrY": y}.items():
        for read in (own := library.reads(depth)):
            read.contig, read.name = contig, contig + read.name
        reads += own
    contigs = dict.fromkeys(("chr1", "chrX", "chrY"), library.bases)
    found = qc([write_bam(tmp_path / "a.bam", contigs, reads)], write_fasta(tmp_path / "a.fa", contigs))
    assert found["inferred_sex"] == sex
    for stated in ("unknown", "male", "female"):
        is_warned = any("the sheet gives the sex as" in warning for warning in identity_warnings(found, stated))
        assert is_warned == (sex is not None and stated not in ("unknown", sex))


@pytest.mark.parametrize("kind", ["bam", "cram"])
def test_a_panel_that_lost_targets_says_so(qc, tmp_path, kind):
    contigs = {"chr1": random_bases(3000, 4)}
    reads = molecules(contigs["chr1"], 15, 0.8, centre=500) + molecules(contigs["chr1"], 5, 0.8, centre=2500)
    path, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    if kind == "cram":
        pysam.view(
            "-C", "-T", str(fasta), "-o", str(path := tmp_path / "a.cram"), str(tmp_path / "a.bam"), catch_stdout=False
        )
        pysam.index(str(path))
    (tmp_path / "t.bed").write_text("chr1\t1000\t1800\tlost\nchr1\t400\t600\tgood\nchr1\t490\t510\tinner\n")
    depths = np.zeros(3000)
    for read in reads:
        depths[read.start : read.start + 100] += 1
    found = qc([path], fasta, "-l", f"@{tmp_path / 't.bed'}")
    targets = found["targets"]
    assert targets["each"] == {
        "region": ["chr1:1001-1800", "chr1:401-600", "chr1:491-510"],
        "name": ["lost", "good", "inner"],
        "depth": [0, depths[400:600].mean(), 30],
        "dropped_out": [True, False, False],
    }
    assert (targets["on_target"], targets["mean_depth"]) == (0.75, (3000 + 600) / 1020)
    assert found["status"] == "fail"
    assert "1 of 3 targets dropped out" in found["reasons"][0]
    assert found["fragment_length"]["median"] == 100


def test_the_limits_decide_the_status(demo, qc):
    found = qc([demo / "control.bam"], demo / "reference.fa", "-l", "demo3", "--nOT", "auto", "--nOB", "auto")
    assert (found["status"], found["reasons"], found["targets"]) == ("pass", [], None)
    assert found["fragment_length"]["mean"] == pytest.approx(420, rel=0.05)
    strict = Limits(min_depth=99)
    assert judge(found, [], strict, FAILING)["status"] == judge(found, ["odd"], Limits(), FAILING)["status"] == "warn"
    failed = judge(found, ["odd"], Limits(), strict)
    assert (failed["status"], failed["reasons"][1]) == ("fail", "odd")
    assert "under 99" in failed["reasons"][0]


def test_a_spike_in_stays_out_of_the_m_bias(qc, tmp_path):
    bases = random_bases(300, 5)
    contigs, reads = {"chr1": bases, "lambda": bases}, molecules(bases, 300) + molecules(bases, 300, 1, contig="lambda")
    files = [write_bam(tmp_path / "a.bam", contigs, reads)], write_fasta(tmp_path / "a.fa", contigs)
    for options, highest in ((["--methylated-control", "lambda"], 0), ([], 0.5)):
        assert max(beta or 0 for beta in qc(*files, *options)["m_bias"]["OT"]["read1_5prime"]["beta"]) == highest
