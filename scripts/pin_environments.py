"""Write requirements/*.txt and envs/*.yaml from pyproject.toml, with every package at an exact version.

Run it on Linux with uv and conda on the PATH. A package keeps its pin where it can; with --upgrade, each takes the
newest version that pyproject.toml allows.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = "# Written by scripts/pin_environments.py. To change it, edit pyproject.toml and run that script.\n"

CONDA_PYTHON = "3.12"
FROM_CONDA = {"click", "numba", "numpy", "pandas", "rich"}
"""The rest come through pip: conda-forge lacks them or is behind, and its CuPy needs gigabytes more."""
PLANNING_ONLY = {"pydantic", "pyyaml", "snakemake", "snakemake-executor-plugin-slurm"}
"""Only the process that starts the jobs needs these."""
TRUTH_ONLY = {"cyvcf2", "pandas", "requests", "tenacity"}
REPORT_ONLY = {"jinja2", "matplotlib"}
ALIGN_ONLY = {"dnaio", "minibwa", "rapidgzip", "xopen"}
TUMOUR_ONLY = {"ruptures"}
NOT_PYTHON_IN_CONDA = {"tzdata"}
"""Under these names, conda and pip offer different things."""


def main(upgrade: bool) -> None:
    for tool in ("uv", "conda"):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on the PATH; see docs/development.md")
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = pyproject["project"]
    base, extras = project["dependencies"], project["optional-dependencies"]
    build = [*pyproject["build-system"]["requires"], "editables"]  # hatchling needs it for an editable install.
    everything = [*base, *build, *(requirement for extra in extras.values() for requirement in extra)]

    # One resolution of everything binds the others, so that any of the files can be installed together.
    any_python = ["--universal", "--python-version", project["requires-python"].removeprefix(">=")]
    old_pins = [] if upgrade else [pin for path in sorted(ROOT.glob("requirements/*.txt")) for pin in pins_in(path)]
    lock = resolve_with_uv([*everything, "uv"], [], any_python, preferred=old_pins)
    for_jobs = without(base, PLANNING_ONLY)
    for_pip = {
        "installer": ["uv"],
        "workflow": [*base, *build],
        "dev": [*base, *extras["dev"], *extras["wgpu"], *extras["dask"]],
        "gpu": [*for_jobs, *extras["gpu"]],
    }
    cpu = without(for_jobs, TRUTH_ONLY | REPORT_ONLY)
    for_conda = {
        "cpu": cpu,
        "gpu": [*cpu, *extras["gpu"]],
        "wgpu": [*cpu, *extras["wgpu"]],
        "truth": without(for_jobs, REPORT_ONLY | ALIGN_ONLY | TUMOUR_ONLY),
        "report": without(for_jobs, ALIGN_ONLY | TUMOUR_ONLY | TRUTH_ONLY - {"pandas"}),
    }
    old_conda_pins = [] if upgrade else pins_in(ROOT / "envs" / "cpu.yaml", "  - ")

    files = {
        f"requirements/{name}.txt": listed("", resolve_with_uv(requirements, lock, any_python))
        for name, requirements in for_pip.items()
    } | {
        f"envs/{name}.yaml": environment(requirements, everything, lock, old_conda_pins)
        for name, requirements in for_conda.items()
    }
    for name, text in files.items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(HEADER + text, encoding="utf-8")
        print(f"wrote {name}")


def environment(
    requirements: Sequence[str], everything: Sequence[str], lock: Sequence[str], kept: Sequence[str]
) -> str:
    """Return the text of a conda environment file, which keeps the conda pins in `kept` and pip's in `lock`.

    Its pins are in the YAML, since a .pin.txt would make Snakemake skip the pip section.
    """
    names = {name_of(requirement) for requirement in requirements} & FROM_CONDA
    # A limit from any extra holds in every environment, so that all stages run on one NumPy.
    from_conda = resolve_with_conda(
        [*kept, *(requirement for requirement in everything if name_of(requirement) in names)]
    )
    provided = set(map(name_of, from_conda)) & set(map(name_of, lock)) - NOT_PYTHON_IN_CONDA
    constraints = [pin for pin in from_conda if name_of(pin) in provided]
    constraints += [pin for pin in lock if name_of(pin) not in provided]
    pins = resolve_with_uv(
        [requirement for requirement in requirements if name_of(requirement) not in names],
        constraints,
        ["--python-version", CONDA_PYTHON],
    )
    from_pip = [pin for pin in pins if name_of(pin) not in provided and pin not in from_conda]
    return (
        f"channels:\n  - conda-forge\ndependencies:\n{listed('  - ', from_conda)}"
        f"  - pip:\n{listed('      - ', from_pip)}"
    )


def resolve_with_uv(
    requirements: Sequence[str], constraints: Sequence[str], target: Sequence[str], preferred: Sequence[str] = ()
) -> list[str]:
    """Return `name==version` lines for the requirements and all that they need."""
    with tempfile.TemporaryDirectory() as folder:
        wanted, limits, pins = (Path(folder, name) for name in ("wanted.txt", "limits.txt", "pins.txt"))
        wanted.write_text(listed("", requirements), encoding="utf-8")
        limits.write_text(listed("", constraints), encoding="utf-8")
        pins.write_text(listed("", preferred), encoding="utf-8")  # uv keeps what pins it can of its output file.
        options = ["--quiet", "--no-header", "--no-annotate", "--python", sys.executable, *target]
        run("uv", "pip", "compile", str(wanted), "--constraint", str(limits), "--output-file", str(pins), *options)
        return pins_in(pins)


def resolve_with_conda(requirements: Sequence[str]) -> list[str]:
    """Return `name==version` lines for Python, pip, the requirements and all that they need."""
    options = ["--name", f"tapwood-pins-{os.getpid()}", "--dry-run", "--json", "--override-channels"]
    plan = run("conda", "create", *options, "--channel", "conda-forge", f"python={CONDA_PYTHON}", "pip", *requirements)
    packages = sorted((package["name"], package["version"]) for package in json.loads(plan)["actions"]["LINK"])
    return [f"{name}=={version}" for name, version in packages]


def pins_in(path: Path, prefix: str = "") -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix) and "==" in line]


def without(requirements: Sequence[str], names: set[str]) -> list[str]:
    return [requirement for requirement in requirements if name_of(requirement) not in names]


def name_of(requirement: str) -> str:
    """Return a requirement's package name, as pip normalises it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def listed(prefix: str, lines: Iterable[str]) -> str:
    return "".join(f"{prefix}{line}\n" for line in lines)


def run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upgrade", action="store_true")
    main(parser.parse_args().upgrade)
