"""Measure calls from FASTQ beside those from BAMs, the checks of identity, and the cohort's jobs.

Prints the tables of docs/measurements.md. samtools and bcftools must be on the PATH.
"""

import dataclasses
import itertools
import json
import resource
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pysam
from bench import DRAWS, HELD_OUT, REAL, Bench, Part, print_tables
from people import trimmed, write_people
from read_sets import SIMULATED, Datasets, pipe
from speed_meters import run

from tapwood.align.settings import AUTO, aligner_meant
from tapwood.model.starter import STARTER_MODEL
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings

SHARES = (0, 0.02, 0.05, 0.1, 0.2)
_MIXED, _SCALED = "chr20:1000001-6000000", "chr20:1000001-3000000"
_CHR22, _WINDOW = "hg001-chr22-33x", "chr22:16570001-16610000"
_USUAL_OPEN_FILES, _PEOPLE, _WINDOW_DRAWS = 1024, 10, 3


def from_fastq(sets: Datasets, name: str, bam: Path) -> Path:
    """A BAM's reads as they were sequenced, through the workflow's jobs. Those whose mates it lacks are left out."""
    output = sets.work / f"{bam.stem}.{aligner_meant(AUTO)}.bam"
    if not output.exists():
        with tempfile.TemporaryDirectory(dir=sets.work) as folder:
            one, other, single = (Path(folder, part) for part in ("1.fq", "2.fq", "single.fq"))
            pipe(["samtools", "collate", "-uO", bam], ["samtools", "fastq", "-1", one, "-2", other, "-s", single, "-"])
            sets.through_workflow(name, [one, other], output)
    return output


def simulated(sets: Datasets, name: str, truth: Path, region: str, settings: SimulationSettings) -> Path:
    bam, regions = sets.work / f"{name}.bam", sets.regions(SIMULATED, region)
    if not bam.exists():
        reference = sets.reference(SIMULATED)
        simulate_sample(reference, truth, bam, regions=regions, settings=settings, threads=usable_cores())
    return bam


def fastq(sets: Datasets) -> Iterator[list[object]]:
    bench, totals = Bench(sets, STARTER_MODEL), list[np.ndarray]()

    def scored(name: str, region: str, bams: Sequence[Path]) -> np.ndarray:
        """Right, false and missed, by the kind of variant and the way to the BAM."""
        ways = [bams, [from_fastq(sets, name, bam) for bam in bams]]
        found = np.zeros((2, len(ways), 3), int)
        for way, some in enumerate(ways):
            for vcf, (row, kind) in itertools.product(
                (bench.call(name, bam)[0] for bam in some), enumerate(("snv", "indel"))
            ):
                counts = bench.score(name, vcf, region, kind=kind)["genotype"]
                found[row, way] += counts["tp"], counts["fp"], counts["fn"]
        return found

    def f1(counts: np.ndarray) -> list[float]:
        return (2 * counts[..., 0] / (counts[..., 0] + counts.sum(axis=-1))).ravel().tolist()

    for name in list(REAL)[:3]:
        totals.append(scored(name, REAL[name], [sets.converted(name, seed) for seed in range(1, DRAWS + 1)]))
        yield [name, *f1(totals[-1])]
    yield ["the three together", *f1(np.sum(totals, axis=0))]
    bam = simulated(sets, "held-out", sets.truth(SIMULATED)[0], HELD_OUT, SimulationSettings(seed=101))
    yield ["simulated, 30x", *f1(scored(SIMULATED, HELD_OUT, [bam]))]


def qc(sets: Datasets, name: str, bams: Sequence[Path], region: str) -> dict[str, Any]:
    reference, path = sets.reference(name).path, sets.work / "qc.json"
    pipe([sys.executable, "-m", "tapwood", "qc", *bams, "-r", reference, "-l", region, "--json", path])
    return json.loads(path.read_text())


def people(sets: Datasets, name: str, count: int, region: str, shared: bool = True) -> list[Path]:
    truths = [sets.work / f"{name}{number}.vcf.gz" for number in range(count)]
    write_people(truths, sets.reference(SIMULATED), sets.regions(SIMULATED, region), shared=shared)
    return truths


def mixtures(sets: Datasets) -> Iterator[list[object]]:
    """The two people's methylation is the same, absent, complete or opposite."""
    kinds = [(True, 0.85, 0.85), (True, 0.0, 0.0), (True, 1.0, 1.0), (True, 0.0, 1.0), (False, 0.85, 0.85)]
    for seed, ((shared, *levels), depth) in enumerate(itertools.product(kinds, (10, 30)), 200):
        truths, found = people(sets, "mixed", 2, _MIXED, shared), []
        for share in SHARES:
            parts = []
            for n, (truth, level, part) in enumerate(zip(truths, levels, (1 - share, share), strict=True)):
                settings = SimulationSettings(seed=2 * seed + n, chemistry=SimulatedChemistry(methylation=level))
                if part:
                    parts.append(
                        simulated(sets, f"part{n}", truth, _MIXED, dataclasses.replace(settings, depth=depth * part))
                    )
            found.append(f"{qc(sets, SIMULATED, parts, _MIXED)['contamination']:.1%}")
            for path in parts:
                path.unlink()
        yield ["one population" if shared else "no shared variant", "{:g} and {:g}".format(*levels), depth, *found]


def workflow(folder: Path, rows: Sequence[Sequence[object]], **config: object) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "config").mkdir(parents=True)
    (folder / "samples.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    (folder / "config/config.yaml").write_text(json.dumps({"samples": "samples.tsv", **config}, default=str))
    pipe([sys.executable, "-m", "tapwood", "run", "--directory", folder])
    return folder / "results"


def alleles(vcf: Path, sample: str) -> dict[tuple[int, str, str], int]:
    """The copies of each ALT that a sample has, without the bases that other samples' alleles add."""
    found: Counter[tuple[int, str, str]] = Counter()
    with pysam.VariantFile(str(vcf)) as file:
        for record in file:
            for alt in (
                allele for allele in record.samples[sample].alleles or () if allele not in (None, record.ref, "*")
            ):
                found[record.pos, *trimmed(str(record.ref), str(alt))] += not set(record.filter) - {"PASS"}
    return +found


def genotypes(results: Path, bams: dict[str, Path]) -> list[int]:
    """Those of the cohort's VCF at sites with ten fragments, the missing among them, and alleles that changed."""
    counts, merged = [0, 0, 0], results / "cohort/cohort.vcf.gz"
    for name, bam in bams.items():
        counts[2] += len(alleles(merged, name).items() ^ alleles(results / f"calls/{name}.vcf.gz", name).items())
        with pysam.VariantFile(str(merged)) as file, pysam.AlignmentFile(str(bam)) as reads:
            for record in file:
                over = reads.fetch(record.chrom, record.start, record.start + 1)
                if len({read.query_name for read in over if read.flag & 3855 == 3 and read.mapping_quality}) >= 10:
                    counts[:2] = counts[0] + 1, counts[1] + (None in record.samples[name]["GT"])
    return counts


def window(sets: Datasets) -> Iterator[list[object]]:
    """Three real people. Most of each one's reads also stand alone, under its own subject and then the next one's."""
    sources = [sets.data / _CHR22 / "reads.bam", *sorted((sets.data / "others-chr22").glob("*.bam"))]
    for seed in range(1, _WINDOW_DRAWS + 1):
        bams = [sets.converted(_CHR22, 10 * seed + n, source) for n, source in enumerate(sources)]
        rows: list[Sequence[object]] = [["sample", "reads", "subject"]]
        for n, bam in enumerate(bams):
            parts = {share: sets.work / f"person{n}.{share}.bam" for share in (0.2, 0.8)}
            for share, part in parts.items():
                pipe(["samtools", "view", "-s", f"{seed + share}", "-o", part, "--write-index", bam, _WINDOW])
            rows += [[f"clean{n}", bam, n], [f"again{n}", parts[0.8], n]]
        for one, other in itertools.permutations(range(len(bams)), 2):
            rows += [
                [f"mixed{one}{other}", sets.work / f"person{n}.{share}.bam"] for n, share in ((one, 0.8), (other, 0.2))
            ]
        config = {"reference": sets.reference(_CHR22).path, "regions": _WINDOW, "reads": {"nOT": "auto", "nOB": "auto"}}
        results = workflow(sets.work / "window", rows, **config)
        reasons = pd.read_csv(results / "status.tsv", sep="\t", index_col=0, keep_default_na=False).reasons
        shares = {
            name: json.loads((results / f"qc/{name}.json").read_text())["contamination"] for name in reasons.index
        }
        is_mixed, is_flagged = reasons.index.str.startswith("mixed"), reasons.str.contains("contamination|diploid|swap")
        found: list[object] = [seed]
        for some in (~is_mixed, is_mixed):
            own = [shares[name] for name in reasons.index[some] if shares[name] is not None]
            found.append(f"{is_flagged[some].sum()} of {some.sum()} ({min(own):.1%} to {max(own):.1%})")

        clean = {f"clean{n}": bam for n, bam in enumerate(bams)}
        rows = [rows[0], *([name, bam, n] for n, (name, bam) in enumerate(clean.items()))]
        rows += [[f"swapped{n}", sets.work / f"person{n}.0.8.bam", (n + 1) % len(bams)] for n in range(len(bams))]
        results = workflow(sets.work / "window", rows, **config, outputs={"cohort_vcf": True}, shards=1)
        reasons = pd.read_csv(results / "status.tsv", sep="\t", index_col=0).reasons.filter(like="swapped")
        both = reasons.str.contains("same person as") & reasons.str.contains("another person than")
        yield [
            *found,
            f"{both.sum()} of {len(both)}",
            "{1} of {0}".format(*(counts := genotypes(results, clean))),
            counts[2],
        ]


def scale(sets: Datasets) -> Iterator[list[object]]:
    for depth in (30, 10):
        yield from scale_at(sets, depth)


def scale_at(sets: Datasets, depth: int) -> Iterator[list[object]]:
    """A few simulated people's results, each under many names."""
    truths, reference = people(sets, "person", _PEOPLE, _SCALED), sets.reference(SIMULATED).path
    bams = [
        simulated(sets, f"person{n}.{depth}x", truth, _SCALED, SimulationSettings(depth, n))
        for n, truth in enumerate(truths)
    ]
    bed, folder = sets.work / "tiles.bed", sets.work / "scale"
    bed.write_text("".join(f"chr20\t{start}\t{start + 100}\n" for start in range(1_000_000, 3_000_000, 100)))
    config = {"reference": reference, "regions": _SCALED, "outputs": {"cohort_vcf": True, "regions": bed}}
    results = workflow(folder, [["sample", "reads"], *enumerate(bams)], **config)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_USUAL_OPEN_FILES, _USUAL_OPEN_FILES))
    job = [sys.executable, Path(__file__).parents[1] / "run_job.py"]
    for count in (10, 125, 250, 500):
        names = [f"s{number}" for number in range(count)]
        for number, name in enumerate(names):
            own = json.loads((results / f"qc/{number % _PEOPLE}.json").read_text())
            (folder / f"{name}.json").write_text(json.dumps(own | {"sample": name}))

        def each(pattern: str, count: int = count) -> list[Path]:
            return [results / pattern.format(number % _PEOPLE) for number in range(count)]

        common = f"--samples={json.dumps(names)}", f"--reference={reference}"
        tables = f"--methylated={folder}/m.tsv.gz", f"--coverage={folder}/c.tsv.gz"
        compared = f"--comparison={folder}/comparison.json"
        jobs: dict[str, list[object]] = {
            "compare": [
                "--fingerprints",
                *each("work/{}/fingerprint.npz"),
                compared,
                "--tumours=[]",
                f"--relatedness={folder}/r.tsv",
                f"--subjects={json.dumps(dict.fromkeys(names))}",
            ],
            "cohort_shard": [
                f"--union={results}/work/panels/cohort/union.alleles",
                "--observed",
                *each("work/panels/cohort/{}.observed"),
                "--threads=2",
                *common,
                "--unfinished={}",
                "--shard=0",
                "--shards=1",
                f"--output={folder}/cohort.vcf.gz",
            ],
            "matrices": [
                "--context=CG",
                "--counts",
                *each("methylation/{}.cpg.bed.gz"),
                *common,
                *tables,
                "--spike-ins={}",
                "--threads=2",
            ],
            "region_matrices": ["--sums", *each("work/{}/sums/tiles.npy"), *common, *tables, f"--regions={bed}"],
            "report": [
                "--qc",
                *(folder / f"{name}.json" for name in names),
                compared,
                "--evaluations={}",
                "--strongest={}",
                "--run={}",
                f"--model={STARTER_MODEL}",
                f"--output={folder}/report.html",
                f"--status={folder}/status.tsv",
            ],
        }
        usages = [run([*job, name, f"--log={folder}/log", *words]) for name, words in jobs.items()]
        yield [depth, count, *(f"{usage.seconds:.1f} s, {usage.peak_bytes / 1e9:.2f} GB" for usage in usages)]


def main() -> None:
    ways = [f"{kind}, {way}" for kind in ("SNVs", "indels") for way in ("BAM", aligner_meant(AUTO))]
    parts: dict[str, Part] = {
        "fastq": ("Genotype F1 from FASTQ", ["reads", *ways], fastq),
        "mixtures": (
            "Contamination",
            ["people", "methylation", "depth", *(f"{share:.0%}" for share in SHARES)],
            mixtures,
        ),
        "window": (
            "Real people",
            ["draw", "clean, flagged", "mixed, flagged", "swaps, flagged", "missing", "changed"],
            window,
        ),
        "scale": (
            "The cohort's jobs",
            ["depth", "samples", "comparison", "VCF", "CpG matrices", "region matrices", "report"],
            scale,
        ),
    }
    print_tables(__doc__, parts)


if __name__ == "__main__":
    main()
