"""Every step as a Numba-CUDA kernel, without a GPU."""

import re
from pathlib import Path
from unittest import mock

import builders
import gpu_stand_in
import numpy as np
import pytest
from builders import write_fasta
from cuda import core
from digests import digested
from fastq_lanes import hard_fragments, hard_genome, paired, run
from gpu_checks import small_sample
from libraries import BISULFITE
from patients import Duplex

import tapwood
from tapwood.align.fastq_reads import as_fastq
from tapwood.align.mapper.placing import _pack_reads
from tapwood.runtime import cuda_backend
from tapwood.runtime.backend import map_arrays
from tapwood.runtime.buffers import Buffers
from tapwood.runtime.cuda_backend import GpuArray, signature_of, vector_source
from tapwood.runtime.cuda_compiler import assemble
from tapwood.runtime.device import Compute
from tapwood.runtime.gpu import pinned_buffer


def test_the_back_ends_own_kernels_compile():
    assert core.Program(vector_source(), "c++", core.ProgramOptions(arch="sm_75", std="c++17")).compile("cubin").code


@pytest.mark.gpu
@pytest.mark.parametrize("count", [0, 1, 255, 1025, 3_000_001])
def test_the_back_end_scans_and_takes_as_numpy_does(count):
    random, backend = np.random.default_rng(count), cuda_backend.CudaBackend()
    sizes, marks = random.integers(0, 1 << 33, count), random.random(count) < 0.3
    rows = random.integers(0, 1 << 60, 3 * count).view([("words", "i8", 3)])
    with backend.working():
        starts, total = backend.scan(backend.upload(sizes))
        taken = backend.take(backend.upload(rows), backend.nonzero(backend.upload(marks)))
        assert (backend.download(starts).tolist(), total) == ([0, *np.cumsum(sizes).tolist()], sizes.sum())
        assert np.array_equal(backend.download(taken), rows[marks])
        assert not count or backend.largest(backend.upload(-sizes)) == -sizes.min()


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 255, 1025, 3_000_001])
def test_uneven_items_are_each_listed_once_and_the_dearest_first(count):
    random, backend = np.random.default_rng(count), cuda_backend.CudaBackend()
    costs = random.integers(0, 1 << 62, count) >> random.integers(0, 63, count)
    with backend.working():
        order = backend.download(backend.dearest_first(backend.upload(costs)))
    assert np.array_equal(np.sort(order), np.arange(count))
    assert (costs[order] + 1 <= 1.26 * np.minimum.accumulate(costs[order] + 1)).all()


@pytest.mark.gpu
def test_a_pinned_buffer_is_not_lent_again_while_its_upload_is_queued():
    buffers, backend, size = Buffers(pinned_buffer), cuda_backend.CudaBackend(), 1 << 22
    with backend.working():
        for _ in range(200):  # The stream is kept busy, so that the upload has to wait its turn.
            backend.zeros(1 << 28, np.uint8)
        first = buffers.take(size)
        first[:] = 1
        uploaded = backend.upload(first)
        del first
        buffers.take(size)[:] = 2
        assert (backend.download(uploaded) == 1).all()


@pytest.mark.slow
def test_every_step_compiles_without_fused_or_approximate_arithmetic(tmp_path, monkeypatch, demo):
    gpu_stand_in.stand_in(monkeypatch.setattr)
    monkeypatch.setattr(gpu_stand_in.StandIn, "launches", launches := {})
    small_sample(tmp_path)
    (digest := tmp_path / "digest").mkdir()
    (duplex := tmp_path / "duplex").mkdir()
    rrbs, _ = digested(digest, BISULFITE, "pairs", copies=2, unmarked=2)
    for reads, fasta in (rrbs, digest / "ref.fa"), (demo / "bisulfite.bam", demo / "reference.fa"):
        region = "chr1" if reads == rrbs else "demo1:1-30000"
        options = "-l", region, "--device", "gpu", "-o", digest / "a.vcf"
        assert builders.tapwood("call", reads, "-r", fasta, *options) == 0
    *fastqs, fasta = Duplex().write_fastqs(duplex, Duplex(100).reads(copies=2))
    options = "-r", fasta, "--device", "gpu"
    assert builders.tapwood("align", *fastqs, *options, "--umi", "name", "--index", digest, "-o", digest / "d.bam") == 0
    assert builders.tapwood("somatic", digest / "d.bam", *options, "-o", digest / "s.vcf") == 0
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), genome := hard_genome())
    run(paired(hard_fragments(genome, 100)), compute=Compute("gpu", 1))
    gpu = gpu_stand_in.StandIn()  # The CPU writes the FASTQ for another aligner, but the GPU could.
    as_fastq(gpu, launches[_pack_reads][0])
    sources = "".join(path.read_text() for path in Path(tapwood.__file__).parent.rglob("*.py"))
    defined = re.findall(r"@(?:step|team_step\(.+\))\ndef (\w+)", sources)
    assert sorted(step.function.__name__ for step in launches) == sorted(defined)

    for step, arguments in launches.items():
        ptx = assemble(step, signature_of(arguments), "90")
        assert ".entry" in ptx
        # The back end must pass just the parameters that Numba's kernel takes.
        on_gpu, parameters = map_arrays(lambda a: GpuArray(mock.Mock(ptr=0), a.shape, a.dtype), arguments), []
        cuda_backend._flatten((GpuArray(mock.Mock(ptr=0), (0,), np.uint32), 0, on_gpu), parameters, [])
        widths = re.findall(r"\.param \.[ubs](\d+)", ptx.partition(".entry")[2].partition(")")[0])
        assert widths == ["8" if isinstance(parameter, bool) else "64" for parameter in parameters]
        assert not any(instruction in ptx for instruction in ("fma.", "div.approx", "div.full"))
        adders = ("_view", "_choose", "_count_rivals", "_fill_spans", "_count_segments", "_search", "_observe")
        adders += ("_count_troubles", "_explain", "_count_events", "_look_up_seeds", "_score_hits")
        assert ("atom." in ptx) == (step.function.__name__ in adders)
