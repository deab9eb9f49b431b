"""Call the same reads with two commits, and compare their records. It exits with 1 if any differ.

A set is a folder with `reads.bam` and `ref.fa.gz`, or `READS:FASTA`; other folders and files are passed over.
In place of a commit, name a folder that holds `src/`, such as `.` for the working tree. Both run in this Python, so it
must have the dependencies of both.
"""

import argparse
import gzip
import io
import itertools
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OUTPUTS = {"--vcf": "calls.vcf.gz", "--bed": "cpg.bed.gz"}


def source_of(commit: str, scratch: Path) -> Path:
    """The folder from which a commit's package is imported."""
    if Path(commit, "src").is_dir():
        return Path(commit, "src").resolve()
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch, filter="data")
    return scratch / "src"


def call(source: Path, arguments: list[str], folder: Path) -> float:
    """Write `OUTPUTS` into a folder, and return the seconds that it took."""
    outputs = [f"{option}={folder / name}" for option, name in OUTPUTS.items()]
    command, began = [sys.executable, "-m", "tapwood", "call", *arguments, *outputs], time.perf_counter()
    path = os.pathsep.join([str(source), *sys.path[1:]])
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{source}: {done.stderr}")
    return time.perf_counter() - began


def records(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as file:
        yield from (line for line in file if not line.startswith(b"##"))


def compare(one: Path, other: Path) -> tuple[bool, str]:
    """Whether two files have the same lines, and how many those are or else the first that differs."""
    number = 0
    for number, lines in enumerate(itertools.zip_longest(records(one), records(other)), 1):
        if lines[0] != lines[1]:
            return False, f"{one.name} DIFFERS at line {number}:\n  {lines[0]!r}\n  {lines[1]!r}"
    return True, f"{one.name} equal ({number - 1:,} records)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs=2)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--options", action="append", help="Of tapwood call, in one word. Repeat it for more runs.")
    given, all_equal = parser.parse_args(), True
    sets = [name for name in given.sets if not Path(name).exists() or Path(name, "reads.bam").exists()]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, side) for side in ("one", "other")]
        sources = list(map(source_of, given.commits, folders))
        for name, options in itertools.product(sets, given.options or ["--all"]):
            reads, fasta = (f"{name}/reads.bam", f"{name}/ref.fa.gz") if Path(name).is_dir() else name.split(":")
            arguments = [reads, "-r", fasta, *shlex.split(options)]
            seconds = [f"{call(source, arguments, out):.1f} s" for source, out in zip(sources, folders, strict=True)]
            found = [compare(*(folder / output for folder in folders)) for output in OUTPUTS.values()]
            all_equal &= all(equal for equal, _ in found)
            print(f"{reads} {options}: {'; '.join(text for _, text in found)}; {' and '.join(seconds)}", flush=True)
    sys.exit(not all_equal if sets else "no folder among the sets has a reads.bam")


if __name__ == "__main__":
    main()
