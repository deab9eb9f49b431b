"""The command `tapwood init`, which writes a config and a sample sheet for the workflow."""

import re
import shlex
from pathlib import Path

import click

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import write_text

_EDITED = ("config.yaml", "samples.tsv")
"""The files that a user is meant to edit."""
_MANUAL_LINK = re.compile(r"\[([^]]+)]\(\.\./(docs/[^)#]+)[^)]*\)")
"""Matches a relative link to the manual, which would lead nowhere from the new folder."""


@click.command()
@click.argument("directory", type=click.Path(path_type=Path), metavar="DIR")
def init(directory: Path) -> None:
    """Write a config and a sample sheet for the workflow.

    They go into DIR/config, with a README that explains them. Left unedited, they run the demo.
    """
    from tapwood.pipeline.launch import SHIPPED

    folder = directory / "config"
    names = (*_EDITED, "README.md")
    for name in names:
        if (folder / name).exists():
            raise TapwoodError(f"{folder / name}: is already there; remove it, or name another folder")
    for name in names:
        text = (SHIPPED / "config" / name).read_text(encoding="utf-8")
        write_text(folder / name, _MANUAL_LINK.sub(r"\1 (Tapwood's \2)", text))
    click.echo(
        f"Wrote {' and '.join(str(folder / name) for name in _EDITED)}.\n"
        "Name your reference and samples there, or leave them as they are for the demo. Then:\n"
        f"  tapwood run --directory {shlex.quote(str(directory))}"
    )
