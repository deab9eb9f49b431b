"""`tapwood`."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

import click

from tapwood import __version__
from tapwood.cli.process import tune_process
from tapwood.cli.reporting import reporting

_NAMES = ("call", "qc", "explain", "train", "evaluate", "simulate", "init", "run", "doctor")
_COMMANDS = [getattr(import_module(f"tapwood.cli.{n}"), n) for n in _NAMES if find_spec(f"tapwood.cli.{n}")]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tapwood")
def tapwood() -> None:
    """Germline SNVs and CpG methylation from TAPS and 5-Base reads."""


def main(arguments: Sequence[str] | None = None) -> None:
    tune_process()
    with reporting():
        tapwood.main(arguments, prog_name="tapwood")
