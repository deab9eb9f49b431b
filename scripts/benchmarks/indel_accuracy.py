"""The accuracy benchmark's tables of simulated indels."""

import dataclasses

import accuracy_checks as checks
from bench import HELD_OUT, Bench, table
from peers import HEADER, Fragments, beside_peers
from planted_variants import RARE
from read_sets import SIMULATED

from tapwood.simulate.sample import planted_paths
from tapwood.simulate.settings import SimulationSettings

LIBRARIES = {
    "pcr-free": SimulationSettings(depth=30, seed=301, slippage="pcr-free"),
    "pcr": SimulationSettings(depth=30, seed=302, slippage="pcr"),
}


def simulated_reads(bench: Bench) -> None:
    sets, pools = bench.sets, {}
    for name, settings in LIBRARIES.items():
        plain = sets.aligned(f"test-{name}-unconverted", HELD_OUT, dataclasses.replace(settings, converted=False))
        pools[name] = Fragments(SIMULATED, HELD_OUT, sets.aligned(f"test-{name}", HELD_OUT, settings), plain)
    rows = ([name, *beside_peers(bench, [reads], "indel")] for name, reads in pools.items())
    table("Indels in simulated reads at 30x", ["reads", *HEADER], rows)

    calls = {name: bench.call(SIMULATED, reads.converted) for name, reads in pools.items()}
    scores = {name: bench.score(SIMULATED, vcf, HELD_OUT, kind="indel") for name, (vcf, _) in calls.items()}
    header = ["library", "candidates", "calibration error"]
    overall = {name: each["calibration"]["overall"] for name, each in scores.items()}
    table(
        "The indel forest",
        header,
        ([name, each["alleles"], each["expected_calibration_error"]] for name, each in overall.items()),
    )


def methylation(bench: Bench) -> None:
    """One person has too few CpGs beside indels to show a bias of 0.02, so more indels are planted."""
    settings = SimulationSettings(depth=30, seed=303, slippage="pcr-free")
    truth = bench.sets.planted(HELD_OUT, RARE._replace(step=500), settings.seed)
    bam = bench.sets.aligned("test-planted", HELD_OUT, settings, truth)
    rows = checks.beta_errors_beside_indels(bench.call(SIMULATED, bam)[1], planted_paths(bam)[0], truth)
    table("Methylation beside indels", ["CpG", "cytosines", "with a β", "mean error", "its standard error"], rows)
