"""Locate the models that ship with the package, one for each chemistry."""

from pathlib import Path

from tapwood.chemistry.rates import BISULFITE, TAPS

STARTER_MODEL = Path(__file__).with_name("starter.tapwood")
"""The starter model of TAPS. Where a run names it, it stands for the starter model of the library's chemistry."""
STARTERS = {TAPS: STARTER_MODEL, BISULFITE: STARTER_MODEL.with_name("starter-bisulfite.tapwood")}


def starter_for(chemistry: str) -> Path:
    return STARTERS[chemistry]
