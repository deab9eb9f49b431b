"""The command `tapwood run`, which runs the workflow through Snakemake."""

import sys
from pathlib import Path

import click

from tapwood.runtime.errors import TapwoodError


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "-d",
    "--directory",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR",
    help="The folder that holds config/ and gets results/.  [default: the current one]",
)
@click.option("--slurm", is_flag=True, help="Submit the jobs to Slurm, with the profile that comes with Tapwood.")
@click.option("--verbose", is_flag=True, help="Show all of Snakemake's output, which otherwise goes only to its log.")
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[SNAKEMAKE OPTIONS]")
def run(directory: Path, slurm: bool, verbose: bool, options: tuple[str, ...]) -> None:
    """Run the workflow on a folder that tapwood init made.

    Other options go to Snakemake, such as --dry-run, --cores 16 (the default is all) or --sdm conda. A run that was
    killed is taken up where it stopped.
    """
    from tapwood.pipeline.launch import run_snakemake

    if not directory.is_dir():
        raise TapwoodError(f"{directory}: no such folder; make it with tapwood init")
    if options and Path(options[0], "config", "config.yaml").is_file():
        raise TapwoodError(f"{options[0]}: Snakemake would take this folder for a target; write --directory before it")
    sys.exit(run_snakemake(directory, options, slurm, verbose))
