"""With --keep-going, make the report and the cohort's files from the samples that finished.

Snakemake never starts a job whose input failed. So when a run has failed, it runs once more without those samples.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tapwood.output.spreadsheet import as_text, table_text
from tapwood.runtime.files import write_text

VARIABLE = "TAPWOOD_UNFINISHED"
"""In the second run, this environment variable names a JSON file of why each sample did not finish."""
_ERROR = "tapwood: error: "
_FILE = Path(".snakemake", "tapwood-unfinished.json")


def read_unfinished() -> dict[str, str]:
    """Return why each sample failed in the first run, by name. In the first run itself, the result is empty."""
    return json.loads(Path(os.environ[VARIABLE]).read_text()) if VARIABLE in os.environ else {}


def logged_cause(logs: Sequence[Any]) -> str:
    """Return the error that a job wrote into its first log, or "" if it wrote none."""
    lines = Path(logs[0]).read_text(errors="replace").splitlines() if logs and Path(logs[0]).is_file() else []
    return next((line.removeprefix(_ERROR) for line in lines if line.startswith(_ERROR)), "")


def failed_samples(jobs: Iterable[Any]) -> dict[str, str]:
    """Return why each sample failed, by name, from Snakemake's failed jobs and groups of jobs."""
    each = [(job, logged_cause(job.log)) for some in jobs for job in (some.jobs if some.is_group() else [some])]
    return {
        job.wildcards.sample: f"{job.name} failed: {cause or f'it was stopped from outside; see {job.log[0]}'}"
        for job, cause in sorted(each, key=lambda pair: (bool(pair[1]), pair[0].name))
        if job.wildcards.get("sample")
    }


def write_status(path: Path, finished: Iterable[Sequence[str]], unfinished: Mapping[str, str]) -> None:
    """Write status.tsv. `finished` has each sample's name, status and reasons, and `unfinished` why others failed."""
    rows = [*finished, *((name, "fail", f"did not finish; {reason}") for name, reason in unfinished.items())]
    write_text(path, table_text([("sample", "status", "reasons"), *(map(as_text, row) for row in rows)]))


def withdraw(report: Path, status: Path, unfinished: Mapping[str, str]) -> None:
    """Delete an earlier report, which may pass a sample that has now failed, and list the failures in `status`."""
    report.unlink(missing_ok=True)
    write_status(status, [], unfinished)


def run_without(unfinished: dict[str, str], started_in: str) -> None:
    """Run the same Snakemake command again without the unfinished samples, inside this run's lock.

    A run that another program started through Snakemake's API has no command, so nothing is done.
    """
    if Path(sys.argv[0]).name != "snakemake" and Path(sys.argv[0]).parts[-2:] != ("snakemake", "__main__.py"):
        return
    print(f"tapwood: warning: going on without {', '.join(unfinished)}, which did not finish", file=sys.stderr)
    _FILE.write_text(json.dumps(unfinished))
    command, variables = (
        [sys.executable, "-m", "snakemake", *_unforced(sys.argv[1:])],
        {VARIABLE: str(_FILE.absolute())},
    )
    with subprocess.Popen(
        command, cwd=started_in, env=os.environ | variables, stderr=subprocess.PIPE, errors="replace"
    ) as second:
        sys.stderr.writelines(line for line in second.stderr or () if line.startswith("tapwood: "))
    if second.returncode:
        print(f"{_ERROR}that failed too; see the newest log in {_FILE.absolute().with_name('log')}", file=sys.stderr)


def _unforced(words: list[str]) -> list[str]:
    """Return Snakemake's arguments with nothing forced, since the first run has made what was.

    An empty `--forcerun` at the end overrides any earlier one.
    """
    end = words.index("--") if "--" in words else len(words)
    options = [re.sub("^-([kp]*)[Ff]([kp]*)$|^--force(all)?$", r"-k\1\2", word) for word in words[:end]]
    return [*options, "--forcerun", "--nolock", *words[end:]]
