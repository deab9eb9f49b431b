"""The accuracy benchmark's table of PBAT, non-directional and RRBS libraries, and of molecules that escaped."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
from bench import HELD_OUT, Bench, counts, table
from peers import KINDS
from read_sets import SIMULATED

from tapwood.align.settings import AUTO
from tapwood.chemistry.rates import TAPS
from tapwood.genome.regions import read_bed
from tapwood.simulate.sample import planted_paths
from tapwood.simulate.settings import PROTOCOLS, SimulatedChemistry, SimulationSettings

_PLAIN = SimulationSettings(depth=30, seed=501, slippage="pcr-free")
_REGION = "chr20:8000001-9000000"
_LEAST_DEPTH = 10
"""Variants are scored where this many fragments lie, since RRBS covers little."""


def _rows(bench: Bench) -> Iterable[list[object]]:
    sets, reference = bench.sets, bench.sets.reference(SIMULATED)
    libraries = {protocol: replace(_PLAIN, protocol=protocol) for protocol in PROTOCOLS}
    if sets.chemistry != TAPS:
        libraries["escaped"] = replace(_PLAIN, chemistry=SimulatedChemistry(escaped=0.05))
    for name, settings in libraries.items():
        region, covered = HELD_OUT if name == "rrbs" else _REGION, sets.work / f"covered-{name}.bed"
        bam = sets.aligned(f"test-{name}", region, settings, aligner=AUTO)
        covered.unlink(missing_ok=True)
        vcf, bed = bench.call(SIMULATED, bam, f"--format=callable={covered}", f"--callable-depth={_LEAST_DEPTH}")
        scored = read_bed(covered, reference) & read_bed(sets.truth(SIMULATED)[1], reference)
        covered.write_text("".join(f"chr20\t{start}\t{end}\n" for start, end in scored["chr20"].tolist()))
        planted = pd.read_csv(planted_paths(bam)[0], sep="\t")
        rows = planted.merge(pd.read_csv(bed, sep="\t").drop(columns="cpg"), on=["#chr", "start", "strand"])
        yield [
            name,
            *(cell for kind in KINDS for cell in counts(bench.score(SIMULATED, vcf, region, covered, kind))),
            f"{(rows.beta_est - rows.expected_beta).mean():+.4f}",
        ]


def kinds(bench: Bench) -> None:
    scores = [cell for title in KINDS.values() for cell in (f"F1 of {title}", "TP / FP / FN")]
    table("Kinds of library, from FASTQ", ["library", *scores, "error in β"], _rows(bench))
