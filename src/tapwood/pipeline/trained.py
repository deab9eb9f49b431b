"""Locate the model that the workflow trains. Jobs need this too, and their environments cannot import `config`."""

from pathlib import Path

TRAINED_MODEL = Path("results/model/model.tapwood")
