"""Relatedness, likeness and sums over regions, held to plain recounts, scikit-learn and SciPy."""

import itertools
import json

import numpy as np
import pandas as pd
import pyBigWig
import pytest
from builders import tapwood
from libraries import rows_of
from scipy.cluster.hierarchy import linkage
from sklearn.decomposition import PCA

from tapwood.cohort import panel, region_matrices
from tapwood.cohort.likeness import compare_methylation
from tapwood.cohort.relatedness import relate, subject_warnings
from tapwood.pipeline.jobs import cohort
from tapwood.pipeline.jobs.comparison import compare
from tapwood.qc.fingerprint import PATCH, PATCHES


def family(sites=20_000):
    """A mother, a father, two children, and the mother again with some errors."""
    rng = np.random.default_rng(0)
    parents = rng.random((2, 2, sites)) < rng.beta(0.5, 1.5, sites)
    children = [
        sum(parent[rng.integers(2, size=sites), np.arange(sites)].astype(int) for parent in parents) for _ in range(2)
    ]
    copies = np.array([*parents.sum(axis=1), *children, parents[0].sum(axis=0)], np.int8)
    copies[4, (rng.random(sites) < 0.03) & (copies[4] == 1)] = 0
    copies[rng.random(copies.shape) < 0.1] = panel.UNKNOWN
    return copies


def test_pairs_match_a_plain_count_and_their_pedigree():
    copies = family()
    pairs = {(pair.first, pair.second): pair for pair in relate(copies)}
    assert list(pairs) == list(itertools.combinations(range(5), 2))
    for at, pair in pairs.items():
        both = [(a, b) for a, b in copies[list(at)].T.tolist() if min(a, b) >= 0 and a + b]
        assert (pair.sites, pair.agreeing) == (len(both), sum(a == b for a, b in both))
    assert [pairs[at].kinship for at in ((0, 1), (0, 2), (2, 3), (0, 4))] == pytest.approx(
        [0, 0.25, 0.25, 0.5], abs=0.025
    )
    assert [at for at, pair in pairs.items() if pair.is_one_person(False) is not False] == [(0, 4)]


def test_subjects_are_warned_of_only_where_the_sites_can_tell():
    def warned(copies, *subjects):
        return dict(subject_warnings(relate(copies), "abcde", subjects))

    assert warned(family(), "M", "F", "C1", "C2", "M") == warned(family(), None, "F", "C1", "C2", "X") == {}
    assert (
        "its subject is M, but it is the same person as e (subject X"
        in warned(family(), "M", "F", "C1", "C2", "X")["a"]
    )
    siblings = warned(family(), "M", "F", "C", "C", "M")
    assert ["another person than" in siblings[name] for name in siblings] == [True, True]
    assert list(siblings) == ["c", "d"]
    assert warned(family()[:, :4], "M", "F", "C", "C", "X") == {}


def write_fingerprint(path, patches, snvs, regions):
    """`snvs` are places, ALTs and copies."""
    packed = np.array([place << 4 | alt << 2 | copies for place, alt, copies in snvs], np.int64)
    np.savez(path, patches=np.array(patches, PATCHES), snvs=packed, regions=np.array(regions, np.int64).reshape(-1, 2))
    return path


def test_a_site_counts_only_where_both_samples_would_show_it(tmp_path):
    everywhere = [(0, 10 * PATCH)]
    samples = {
        "=a": ([(0, 0b111, 30, 10)], [(5, 1, 1), (40, 2, 2), (70, 3, 1), (100, 3, 1)], everywhere),
        "b": ([(0, 0b1001, 5, 5), (0, 0b10, 5, 5)], [(5, 1, 1), (6, 1, 2), (100, 3, 1)], everywhere),
        "panel": ([(0, 0b1111, 2, 2)], [(40, 0, 2)], [(30, 60)]),
        "empty": ([], [], everywhere),
    }
    paths = [write_fingerprint(tmp_path / f"{n}.npz", *parts) for n, parts in enumerate(samples.values())]
    assert np.array_equal(panel.read_panel(paths).betas, [[0.75], [0.5], [np.nan], [np.nan]], equal_nan=True)
    compare(paths, dict.fromkeys(samples), [], tmp_path / "r.tsv", tmp_path / "c.json")
    assert (tmp_path / "r.tsv").read_text().replace("\t", " ").splitlines()[:4] == [
        "sample_a sample_b sites concordance kinship",
        "'=a b 3 0.3333 -1.5000",
        "'=a panel 2 0.0000 NA",
        "'=a empty 0 NA NA",
    ]
    assert json.loads((tmp_path / "c.json").read_text())["likeness"] is None


def test_a_panel_keeps_its_targets_among_genomes(tmp_path, monkeypatch):
    monkeypatch.setattr(panel, "_NAMED", 20)
    monkeypatch.setattr(panel, "_MOST_PATCHES", 40)
    genome, targets = ([(n, 1, 9, 9) for n in numbers] for numbers in (range(5000), range(700, 710)))
    paths = [
        write_fingerprint(tmp_path / f"{n}.npz", own, [], []) for n, own in enumerate([genome, genome[3:], targets])
    ]
    assert np.isfinite(panel.read_panel(paths).betas).sum(axis=1).tolist() == pytest.approx([30, 30, 10], abs=1)


def test_components_and_tree_are_those_of_the_usual_libraries():
    betas = np.random.default_rng(1).random((12, 300)).astype(np.float32)
    betas[:5, :80] *= 0.2
    found = compare_methylation(np.vstack([betas, np.full(300, np.nan)]))
    fitted = PCA(2).fit(betas.astype(float))
    assert found.samples == list(range(12))
    assert np.abs(found.components) == pytest.approx(np.abs(fitted.transform(betas)) / 300**0.5, abs=1e-5)
    assert found.variance == pytest.approx(fitted.explained_variance_ratio_, abs=1e-4)
    tree = linkage(betas.astype(float) / 300**0.5, "average")
    assert np.array([[*sorted(join[:2]), join[2]] for join in found.joins]) == pytest.approx(tree[:, :3], abs=1e-5)


@pytest.fixture(scope="module")
def called(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("called")
    for name in ("control", "patient"):
        outputs = [
            f"--format={kind}={folder / name}.{suffix}" for kind, suffix in (("bedgraph", "bg"), ("bigwig", "bw"))
        ]
        options = "-r", demo / "reference.fa", "-l", "demo2:1-30000 demo3:1-20000", "--bed", folder / f"{name}.bed.gz"
        assert tapwood("call", demo / f"{name}.bam", *options, *outputs) == 0
    return folder


def test_regions_keep_their_order_and_names_and_may_overlap(demo, called, tmp_path, monkeypatch):
    monkeypatch.setattr(region_matrices, "CELLS_AT_ONCE", 6)
    regions = [
        ("demo3", 100, 9000, "=b"),
        ("demo2", 0, 30_000, "a"),
        ("demo2", 5000, 7001, "."),
        ("demo1", 5, 900, "c"),
    ]
    (bed := tmp_path / "r.bed").write_text("".join("\t".join(map(str, row)) + "\n" for row in regions))
    names, fasta, outputs = (
        ["control", "patient"],
        demo / "reference.fa",
        [tmp_path / "m.tsv.gz", tmp_path / "c.tsv.gz"],
    )
    for name in names:
        cohort.region_sums(called / f"{name}.bed.gz", "CG", bed, fasta, tmp_path / f"{name}.npy")
    cohort.region_matrices([tmp_path / f"{name}.npy" for name in names], names, bed, fasta, *outputs)
    methylated, coverage = (pd.read_csv(path, sep="\t") for path in outputs)
    assert coverage.name.tolist() == ["'=b", "a", ".", "c"]
    for name in names:
        rows = pd.read_csv(called / f"{name}.bed.gz", sep="\t")
        inside = [
            rows[(rows["#chr"] == contig) & rows.start.between(start, end - 1)] for contig, start, end, _ in regions
        ]
        assert methylated[name].tolist() == [some.mod_corrected.sum() for some in inside]
        assert (coverage[name] - methylated[name]).tolist() == [some.unmod_corrected.sum() for some in inside]
        assert methylated[name][0] > 0


def test_a_bigwig_has_the_bedgraphs_rows_or_none(demo, called, tmp_path):
    with pyBigWig.open(str(called / "control.bw")) as track:
        found = [(contig, *row) for contig in ("demo2", "demo3") for row in track.intervals(contig)]
    expected = rows_of(called / "control.bg")[1:]
    assert [row[:3] for row in found] == [(contig, int(start), int(end)) for contig, start, end, _ in expected]
    assert [row[3] for row in found] == pytest.approx([float(row[3]) for row in expected], abs=1e-3)

    options = "-r", demo / "reference.fa", "-l", "demo1:1-900", "-q", 255, f"--format=bigwig={tmp_path / 'a.bw'}"
    assert tapwood("call", demo / "control.bam", *options) == 0
    with pyBigWig.open(str(tmp_path / "a.bw")) as track:
        assert track.header()["nBasesCovered"] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["a.bw"]
