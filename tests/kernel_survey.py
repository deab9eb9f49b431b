"""List the kernels that runs need, with their types. `python tests/kernel_survey.py` rewrites `kernels.json`.

Each device's runs take a fresh process, in which a kernel belongs to the first product that calls it.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pysam
from builders import (
    as_duplicates,
    clipped_at_a_change,
    evidence_of,
    fragment,
    half_mapped,
    random_bases,
    tapwood,
    write_bam,
    write_fasta,
)
from digests import digested
from fastq_lanes import hard_fragments, hard_genome, paired
from libraries import BISULFITE
from lost_islands import write_lossy_library
from numba.core.dispatcher import Dispatcher

from tapwood.runtime import precompile
from tapwood.runtime.backend import Step
from tapwood.runtime.signatures import as_json


def runs(demo, out, device):
    """Does each run after it has yielded that run's product."""
    from tapwood.genome.reference import Reference
    from tapwood.profile.library import profile_library
    from tapwood.reads.alignments import Alignments
    from tapwood.reads.settings import ParseSettings

    bam, fasta, cram = demo / "control.bam", demo / "reference.fa", out / "a.cram"
    options = "-r", fasta, "--device", device, "-@", 1
    yield "profile"
    profile_library(Alignments([bam], Reference(fasta)), ParseSettings(), 1, False, ())
    yield "sites"
    evidence_of([bam], fasta, device=device, callable_depth=0, regions=["demo1:1-30000"])
    bases = {"chr1": random_bases(2000)}  # The demo has nothing to assemble or contest, and only one file to sort.
    reads = clipped_at_a_change(bases["chr1"], 1000, 5, random_bases(30, 1))
    reads += as_duplicates(half_mapped(*fragment("marked", bases["chr1"], 100, 400)))
    halves = [write_bam(out / f"{half}.bam", bases, reads[half::2]) for half in range(2)]
    evidence_of(halves, write_fasta(out / "a.fa", bases), device=device, callable_depth=0)
    pysam.view("-C", "-T", str(fasta), "--write-index", "-o", str(cram), str(bam), "demo1", catch_stdout=False)
    files = {
        name: out / f"{name}.gz" for name in ("a.vcf", "a.bed", "g.vcf", "cx", "h.bed", "asm.bed", "a.pat", "r.bed")
    }
    for product, reads, more in [
        ("records", bam, ["-o", files["a.vcf"], "--bed", files["a.bed"]]),
        ("cram", cram, ["-o", files["a.vcf"]]),
        ("blocks", bam, ["--gvcf", files["g.vcf"]]),
        ("given_calls", bam, ["-o", files["a.vcf"], "--sites", demo / "patient.truth.vcf.gz"]),
        ("cytosines", bam, ["--cx", files["cx"]]),
        ("phases", bam, ["-o", files["a.vcf"], "--phase"]),
        ("sets", bam, ["--haplotype-bed", files["h.bed"], "--asm", files["asm.bed"]]),
        ("further", bam, ["--pat", files["a.pat"], "--per-read", files["r.bed"], "--bam", out / "a.bam"]),
    ]:
        yield product
        assert tapwood("call", reads, *options, "-l", "demo1:1-30000", *more) == 0
    yield "conversions"
    bisulfite = demo / "bisulfite.bam"
    assert tapwood("call", bisulfite, *options, "-l", "demo1:1-30000", "-o", files["a.vcf"]) == 0
    (digest := out / "digest").mkdir()
    rrbs, _ = digested(digest, BISULFITE, "pairs", copies=2, unmarked=2)
    assert tapwood("call", rrbs, "-r", digest / "ref.fa", "--device", device, "-@", 1, "-o", files["a.vcf"]) == 0
    yield "target_parts"
    (out / "targets.bed").write_text("demo1\t100\t30000\n")
    assert tapwood("qc", bam, *options, "-l", f"@{out / 'targets.bed'}") == 0
    yield "rare_odds"
    tumour = "somatic", demo / "patient.bam", "--normal", bam, "-o", out / "s.vcf", "--segments", out / "s.bed"
    assert tapwood(*tumour, *options, "-l", "demo1:1-30000") == 0
    genome = hard_genome()
    lane = [*paired(hard_fragments(genome, 100), out / "a"), "-r", write_fasta(out / "b.fa", genome), "--index", out]
    for product, aligner in ("sorting", "minibwa"), ("mapping", "tapwood"):
        yield product
        assert tapwood("align", *lane, "-o", out / "b.bam", "--aligner", aligner, "--device", device, "-@", 1) == 0
    yield "recovering"
    lossy, fasta = write_lossy_library(out / "lossy.bam")
    assert tapwood("call", lossy, "-r", fasta, "--device", device, "-@", 1, "-o", files["a.vcf"]) == 0


def survey_device(demo, device):
    found, product = {}, None

    def note(kernel, for_cuda, signature):
        found.setdefault(json.dumps([kernel, for_cuda, list(map(as_json, signature))]), product)

    def called_kernels():
        for name, module in list(sys.modules.items()):
            for attribute, value in list(vars(module).items()) if name.startswith("tapwood.") else ():
                dispatcher = value.on_cpu if isinstance(value, Step) else value
                if isinstance(dispatcher, Dispatcher) and dispatcher.py_func.__module__ == name:
                    for signature in dispatcher.signatures:
                        note(f"{name}:{attribute}", False, signature)

    if device == "gpu":
        import gpu_stand_in

        from tapwood.runtime.cuda_backend import signature_of

        def noting(backend, step, count, *arguments):
            if count:
                note(f"{step.function.__module__}:{step.function.__name__}", True, signature_of(arguments))
            launch(backend, step, count, *arguments)

        gpu_stand_in.stand_in(setattr)
        launch, gpu_stand_in.StandIn.launch = gpu_stand_in.StandIn.launch, noting
    with tempfile.TemporaryDirectory() as folder:
        for upcoming in runs(demo, Path(folder), device):
            called_kernels()
            product = upcoming
        called_kernels()
    # The stand-in's forests vote on the CPU.
    return {key: use for key, use in found.items() if device == "cpu" or "tapwood.forest." not in key}


def survey(demo):
    entries = {}
    for device in ("cpu", "gpu"):
        with tempfile.NamedTemporaryFile("r") as file:
            subprocess.run([sys.executable, __file__, demo, device, file.name], check=True)
            for key, product in json.load(file).items():
                kernel, for_cuda, types = json.loads(key)
                entries.setdefault(key, precompile.Entry(kernel, for_cuda, {}, types)).uses[device] = product
    return list(entries.values())


def seconds_to_compile(entry):
    import pkgutil

    from tapwood.runtime.cuda_compiler import compile_step
    from tapwood.runtime.signatures import type_from

    kernel, signature = pkgutil.resolve_name(entry.kernel), tuple(map(type_from, entry.types))
    began = time.perf_counter()
    if entry.for_cuda:
        compile_step(kernel, signature, "90")
    else:
        getattr(kernel, "on_cpu", kernel)._compiler.compile(signature, None)
    print(f"{(seconds := time.perf_counter() - began):.1f} {entry.kernel}{' for CUDA' * entry.for_cuda}", flush=True)
    return seconds


def main():
    from tapwood.simulate.demo import write_demo

    with tempfile.TemporaryDirectory() as folder:
        write_demo(Path(folder), bases=300_000)
        entries = survey(folder)
    # Timing them all takes minutes, so without --time, known kernels keep their order and new ones come first.
    places = {(entry.kernel, entry.for_cuda): place for place, entry in enumerate(precompile.read_list())}
    if "--time" in sys.argv:
        entries.sort(key=seconds_to_compile, reverse=True)
    else:
        entries.sort(key=lambda entry: places.get((entry.kernel, entry.for_cuda), -1))
    lines = (json.dumps(entry, separators=(",", ":")) for entry in entries)
    precompile.LIST.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        Path(sys.argv[3]).write_text(json.dumps(survey_device(Path(sys.argv[1]), sys.argv[2])))
    else:
        main()
