"""Find the workflow that came with this package, and run Snakemake on it."""

import contextlib
import logging
import re
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import locked

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent.parent
"""This folder holds workflow/, envs/ and config/. It lies inside a wheel's package, or else is the clone."""

_SETS_CORES = re.compile(r"-[a-z]*[cje]|--(cores|jobs|executor|profile|workflow-profile)\b")


def run_snakemake(directory: Path, options: Sequence[str], slurm: bool = False, verbose: bool = False) -> int:
    """Run the workflow in `directory`, taking up where a killed run stopped, and return Snakemake's exit status."""
    from snakemake import cli

    from tapwood.pipeline.console import Console

    if slurm and not shutil.which("sbatch"):
        raise TapwoodError("--slurm: sbatch is not on the PATH; run this on the cluster's login node")
    arguments = ["--snakefile", str(SHIPPED / "workflow" / "Snakefile")]
    if slurm:
        arguments += ["--profile", str(SHIPPED / "workflow" / "profiles" / "slurm")]
    elif not any(map(_SETS_CORES.match, options)):
        arguments += ["--cores", "all"]
    console, status = Console(verbose), 0
    arguments += ["--directory", str(directory), "--rerun-incomplete", *options]
    with _marked_as_running(directory.absolute()), contextlib.chdir(Path.cwd()), _as_command("snakemake", *arguments):
        try:
            cli.main(arguments)
        except SystemExit as stop:
            if isinstance(stop.code, str):  # The text is one line about a fault in the config or the sheet.
                print(stop.code, file=sys.stderr)
                return 1
            status = stop.code or 0
    if console.was_interrupted:
        log.warning("the run was interrupted; the same command takes it up again")
        return 128 + signal.SIGINT
    if console.has_started and status:
        log.error("the run is not complete; Snakemake's full output is in %s", console.log_file)
    elif console.has_started:
        report = directory / "results" / "report.html"
        log.info("the results are in %s%s", report.parent.absolute(), f"; start at {report.name}" * report.exists())
    return status


@contextlib.contextmanager
def _as_command(*words: str) -> Iterator[None]:
    """Set `sys.argv` to these words inside the block, since after a failure the workflow may repeat its command."""
    own, sys.argv = sys.argv, list(words)
    try:
        yield
    finally:
        sys.argv = own


@contextlib.contextmanager
def _marked_as_running(directory: Path) -> Iterator[None]:
    """Mark the folder as in use inside the block, after clearing the locks and partial files of a killed run.

    A run was killed if its mark is there while nobody holds the mark's lock.
    """
    state = directory / ".snakemake"
    state.mkdir(parents=True, exist_ok=True)
    mark = state / "tapwood"
    with locked(state / "tapwood.lock", wait=False) as taken:
        if not taken:  # Another run is alive, or the disk has no locks, so Snakemake's own lock decides.
            yield
            return
        if mark.exists() and mark.read_text():
            log.info("the last run in %s was killed; taking it up again", directory)
            shutil.rmtree(state / "locks", ignore_errors=True)
            for partial in list((directory / "results").rglob(".*.partial")):
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)
        mark.write_text("running")
        yield
        mark.unlink()
