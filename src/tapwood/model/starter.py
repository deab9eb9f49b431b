"""Locate the model that ships with the package."""

from pathlib import Path

STARTER_MODEL = Path(__file__).with_name("starter.tapwood")
