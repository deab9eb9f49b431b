"""The entry point `tapwood`, which gathers the commands."""

from collections.abc import Sequence

import click

from tapwood import __version__
from tapwood.cli.align import align
from tapwood.cli.call import call
from tapwood.cli.doctor import doctor
from tapwood.cli.evaluate import evaluate
from tapwood.cli.explain import explain
from tapwood.cli.init import init
from tapwood.cli.qc import qc
from tapwood.cli.reporting import reporting
from tapwood.cli.run import run
from tapwood.cli.signals import stopping_on_closed_pipe
from tapwood.cli.simulate import simulate
from tapwood.cli.somatic import somatic
from tapwood.cli.train import train
from tapwood.runtime.process import tune_process


class _Group(click.Group):
    """A group that handles a closed output pipe before Click does, since Click would exit with status 1."""

    invoke = stopping_on_closed_pipe()(click.Group.invoke)


@click.group(
    cls=_Group,
    commands=[align, call, somatic, qc, explain, train, evaluate, simulate, init, run, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tapwood")
def tapwood() -> None:
    """SNVs, indels and methylation from TAPS, 5-Base, bisulfite and EM-seq reads."""


def main(arguments: Sequence[str] | None = None) -> None:
    tune_process()
    with reporting():
        tapwood.main(arguments, prog_name="tapwood")
