"""Where the model that ships with the package lies."""

from pathlib import Path

STARTER_MODEL = Path(__file__).with_name("starter.tapwood")
EARLIER_STARTERS = (
    "97628e3e292404d28af5be8b6556b12712ef527310e6f3beaa407e2e498d67f3",
    "ee0e5a25119c4f8815ceb5f0fe5dcd4b87911fa2595b9de2d87169841138aaee",
)
"""The SHA-256 that the VCFs of earlier releases name. Those models were trained within the same regions."""
