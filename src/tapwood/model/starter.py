"""Where the model that ships with the package lies."""

from pathlib import Path

STARTER_MODEL = Path(__file__).with_name("starter.tapwood")
STARTER_WITHOUT_BASELINES = "97628e3e292404d28af5be8b6556b12712ef527310e6f3beaa407e2e498d67f3"
"""The SHA-256 of the same forests in a file with no baselines, which the VCFs of earlier releases name."""
