"""Find the workflow that came with this package, and start Snakemake on it."""

import contextlib
import fcntl
import logging
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent.parent
"""The folder that holds workflow/, envs/ and config/: inside a wheel's package, or else the clone."""

_SETS_CORES = re.compile(r"-[a-z]*[cje]|--(cores|jobs|executor|profile|workflow-profile)\b")
_RUNNING = "running"


def run_snakemake(directory: Path, options: Sequence[str], slurm: bool = False) -> int:
    """Run the workflow in `directory`, taking up where a killed run stopped. Returns Snakemake's exit status."""
    if not find_spec("snakemake") or (slurm and not find_spec("snakemake_executor_plugin_slurm")):
        raise TapwoodError("Snakemake or its Slurm plugin is missing; install Tapwood with its 'workflow' extra")
    if slurm and not shutil.which("sbatch"):
        raise TapwoodError("--slurm: sbatch is not on the PATH; run this on the cluster's login node")
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SHIPPED / "workflow" / "Snakefile")]
    if slurm:
        command += ["--profile", str(SHIPPED / "workflow" / "profiles" / "slurm")]
    elif not any(map(_SETS_CORES.match, options)):
        command += ["--cores", "all"]
    command += ["--directory", str(directory), "--rerun-incomplete", *options]
    with _mark(directory) as mark:
        status = _wait(subprocess.Popen(command, pass_fds=[mark.fileno()] if mark else []))
        if mark and status >= 0:
            mark.truncate(0)
    return status if status >= 0 else 128 - status


@contextlib.contextmanager
def _mark(directory: Path) -> Iterator[IO[str] | None]:
    """Hold the file that says a run is going on. If it says so while nobody holds it, that run was killed."""
    state = directory / ".snakemake"
    state.mkdir(parents=True, exist_ok=True)
    with (state / "tapwood").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # another run is alive, or there is no telling; Snakemake's own lock decides
            yield None
            return
        if file.tell():
            log.info("the last run in %s was killed; taking it up again", directory)
            shutil.rmtree(state / "locks", ignore_errors=True)
            for partial in (directory / "results").rglob(".*.partial"):
                partial.unlink(missing_ok=True)
        file.write(_RUNNING)
        file.flush()
        yield file


def _wait(snakemake: subprocess.Popen[bytes]) -> int:
    """Snakemake must be left to end its jobs. Ctrl-C reaches it from the terminal."""
    earlier = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: snakemake.terminate()),
    }
    try:
        return snakemake.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
