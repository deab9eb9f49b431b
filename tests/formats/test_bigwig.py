"""The bigWig, read by pyBigWig and held to plain sums over its rows."""

import resource
from types import SimpleNamespace

import numpy as np
import pyBigWig
import pytest

from tapwood.output.bigwig import ROW, ZOOMS
from tapwood.output.files import Outputs
from tapwood.runtime.errors import TapwoodError
from tapwood.sinks.bigwig import BigWigSink

LENGTHS = {"dense": 1 << 21, "uncovered": 5000, "sparse": 1 << 25, "a_control": 1 << 14}


def rows_at_random(length, count):
    rng, rows = np.random.default_rng(count), np.empty(count, ROW)
    rows["position"], rows["value"] = np.sort(rng.choice(length, count, replace=False)), 100 * rng.beta(1, 0.4, count)
    return rows


def write(path, lengths, tracks, windows=3):
    with Outputs(max(lengths.values())) as outputs:
        sink = BigWigSink(outputs, path, lengths)
        for contig, rows in tracks.items():
            for some in np.array_split(rows, windows):
                sink.add(SimpleNamespace(contig=contig), some)
        sink.finish()
    return str(path)


@pytest.fixture(scope="module")
def tracks():
    counts = {"dense": 300_000, "sparse": 3000, "a_control": 400}
    return {contig: rows_at_random(LENGTHS[contig], count) for contig, count in counts.items()}


@pytest.mark.parametrize(("kind", "naive"), [("mean", np.mean), ("min", np.min), ("max", np.max)])
def test_every_zoom_level_sums_up_its_rows(tracks, tmp_path, kind, naive):
    """A reader takes the coarsest level that has two records in a bin."""
    with pyBigWig.open(write(tmp_path / "a.bw", LENGTHS, tracks)) as track:
        assert track.header()["nLevels"] == len(ZOOMS)
        for contig, rows in tracks.items():
            for size in (2 * zoom for zoom in ZOOMS if 2 * zoom <= LENGTHS[contig]):
                end = min(LENGTHS[contig], 1024 * size)
                edges = np.searchsorted(rows["position"], np.arange(size, end + 1, size))
                expected = [naive(some) if len(some) else np.nan for some in np.split(rows["value"], edges)[:-1]]
                found = np.array(track.stats(contig, 0, end, type=kind, nBins=end // size), float)
                assert found == pytest.approx(np.array(expected), abs=1e-3, nan_ok=True)


def test_the_rows_and_their_totals_are_read_back_whatever_the_windows(tracks, tmp_path):
    with pyBigWig.open(write(tmp_path / "a.bw", LENGTHS, tracks)) as track:
        assert (track.chroms(), track.intervals("uncovered")) == (LENGTHS, None)
        for contig, rows in tracks.items():
            assert list(track.intervals(contig)) == [(at, at + 1, value) for at, value in rows.tolist()]
        values = np.concatenate(list(tracks.values()))["value"].astype(float)
        totals = [track.header()[name] for name in ("nBasesCovered", "minVal", "maxVal", "sumData", "sumSquared")]
        assert totals == pytest.approx([len(values), values.min(), 100, values.sum(), values @ values], rel=1e-6, abs=1)
    write(tmp_path / "b.bw", LENGTHS, tracks, windows=50)
    assert (tmp_path / "a.bw").read_bytes() == (tmp_path / "b.bw").read_bytes()


def test_a_draft_assembly_has_more_contigs_than_a_node_can_count(tmp_path):
    lengths = {f"scaffold{number}": 4096 + number for number in range(70_000)}
    tracks = {contig: np.array([(7, at % 100), (9, 100)], ROW) for at, contig in enumerate(lengths) if at % 233 == 0}
    with pyBigWig.open(write(tmp_path / "a.bw", lengths, tracks)) as track:
        assert track.chroms() == lengths
        for contig, rows in tracks.items():
            assert track.stats(contig, 0, 4096) == pytest.approx([rows["value"].mean()])
            assert track.intervals(contig, 8, 10) == ((9, 10, 100),)


def test_a_track_without_rows_can_be_read(tmp_path):
    with pyBigWig.open(write(tmp_path / "a.bw", LENGTHS, {"dense": np.empty(0, ROW)})) as track:
        assert (track.chroms(), track.intervals("dense"), track.stats("dense")) == (LENGTHS, None, [None])


@pytest.mark.parametrize("room", [0, 0.5, 0.99999])
def test_a_write_that_fails_names_the_file_and_leaves_none(tracks, tmp_path, room):
    write(path := tmp_path / "a.bw", LENGTHS, tracks)
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.unlink()
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * size), limits[1]))
    try:
        with pytest.raises(TapwoodError, match=r"a\.bw: cannot be written \(File too large\)"):
            write(path, LENGTHS, tracks)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
