"""Locate the models that ship with the package: a germline and a somatic one for each chemistry."""

from pathlib import Path

from tapwood.chemistry.rates import BISULFITE, TAPS
from tapwood.model.somatic import GERMLINE, SOMATIC

STARTER_MODEL = Path(__file__).with_name("starter.tapwood")
"""The germline starter model of TAPS. Where a run names it, it stands for whichever starter model suits the run."""
STARTERS = {
    (TAPS, GERMLINE): STARTER_MODEL,
    (BISULFITE, GERMLINE): STARTER_MODEL.with_name("starter-bisulfite.tapwood"),
    (TAPS, SOMATIC): STARTER_MODEL.with_name("starter-somatic.tapwood"),
    (BISULFITE, SOMATIC): STARTER_MODEL.with_name("starter-somatic-bisulfite.tapwood"),
}


def starter_for(chemistry: str, purpose: str = GERMLINE) -> Path:
    return STARTERS[chemistry, purpose]
