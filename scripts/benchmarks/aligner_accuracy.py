"""Measure how rightly Tapwood's aligner and minibwa place the same reads, against all the real sequence at hand.

The reads and minibwa's BAMs are kept between runs. Debian's vt-examples and smalt-examples must be installed.
"""

import argparse
import logging
from pathlib import Path

import aligner_calls
import aligner_placement
from aligner_command import ALIGNERS
from aligner_sets import AlignerSets

PARTS = "placement", "real", "calls", "beta"


def main() -> None:
    parser, libraries = argparse.ArgumentParser(description=__doc__), aligner_placement.LIBRARIES
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads and the indexes, about 4 GB")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--aligners", nargs="+", choices=ALIGNERS, default=ALIGNERS)
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=list(libraries), help="for placement")
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2], help="which random reads are called")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="where our aligner runs")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)

    sets = AlignerSets(arguments.data.resolve(), arguments.work.resolve(), arguments.device)
    if "placement" in arguments.parts:
        aligner_placement.simulated_tables(sets, arguments.aligners, arguments.libraries)
    if "real" in arguments.parts:
        aligner_placement.real_table(sets, arguments.aligners)
    if "calls" in arguments.parts:
        aligner_calls.genotype_table(sets, arguments.aligners, arguments.draws)
    if "beta" in arguments.parts:
        aligner_calls.beta_table(sets, arguments.aligners)


if __name__ == "__main__":
    main()
