"""Write requirements/*.txt and envs/*.yaml from pyproject.toml, with every package at an exact version.

Run it on Linux with uv and conda on the PATH. Each run takes the newest versions that pyproject.toml allows.
"""

import functools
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
TRUTH_ONLY = {"cyvcf2", "pandas"}
NOT_PYTHON_IN_CONDA = {"tzdata"}
"""Names under which conda and pip offer different things."""


def main() -> None:
    for tool in ("uv", "conda"):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on the PATH; see docs/install.md")
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = pyproject["project"]
    base, extras = project["dependencies"], project["optional-dependencies"]
    build = [*pyproject["build-system"]["requires"], "editables"]  # hatchling needs it for an editable install
    everything = [*base, *build, *(requirement for extra in extras.values() for requirement in extra)]

    # One resolution of everything binds the others, so that any of the files can be installed together.
    any_python = ["--universal", "--python-version", project["requires-python"].removeprefix(">=")]
    lock = resolve_with_uv(everything, [], any_python)
    for_pip = {
        "installer": ["uv"],
        "workflow": [*base, *build, *extras["workflow"]],
        "dev": [*base, *extras["workflow"], *extras["dev"]],
        "gpu": [*base, *extras["gpu"]],
    }
    cpu = [requirement for requirement in base if name_of(requirement) not in TRUTH_ONLY]
    for_conda = {"cpu": cpu, "gpu": [*cpu, *extras["gpu"]], "truth": base}

    files = {
        f"requirements/{name}.txt": listed("", resolve_with_uv(requirements, lock, any_python))
        for name, requirements in for_pip.items()
    } | {f"envs/{name}.yaml": environment(requirements, everything, lock) for name, requirements in for_conda.items()}
    for name, text in files.items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(HEADER + text, encoding="utf-8")
        print(f"wrote {name}")


def environment(requirements: Sequence[str], everything: Sequence[str], lock: Sequence[str]) -> str:
    """A conda environment file. Its pins are in the YAML: a .pin.txt would make Snakemake skip the pip section."""
    names = {name_of(requirement) for requirement in requirements} & FROM_CONDA
    # A limit from any extra holds in every environment, so that all stages run on one NumPy.
    from_conda = resolve_with_conda(tuple(requirement for requirement in everything if name_of(requirement) in names))
    provided = set(map(name_of, from_conda)) & set(map(name_of, lock)) - NOT_PYTHON_IN_CONDA
    constraints = [pin for pin in from_conda if name_of(pin) in provided]
    constraints += [pin for pin in lock if name_of(pin) not in provided]
    pins = resolve_with_uv(
        [requirement for requirement in requirements if name_of(requirement) not in names],
        constraints,
        ["--python-version", CONDA_PYTHON],
    )
    from_pip = [pin for pin in pins if name_of(pin) not in provided]
    return (
        f"channels:\n  - conda-forge\ndependencies:\n{listed('  - ', from_conda)}"
        f"  - pip:\n{listed('      - ', from_pip)}"
    )


def resolve_with_uv(requirements: Sequence[str], constraints: Sequence[str], target: Sequence[str]) -> list[str]:
    """`name==version` lines for the requirements and all that they need."""
    with tempfile.TemporaryDirectory() as folder:
        wanted, limits = Path(folder, "wanted.txt"), Path(folder, "limits.txt")
        wanted.write_text(listed("", requirements), encoding="utf-8")
        limits.write_text(listed("", constraints), encoding="utf-8")
        options = ["--quiet", "--no-header", "--no-annotate", "--python", sys.executable, *target]
        return run("uv", "pip", "compile", str(wanted), "--constraint", str(limits), *options).splitlines()


@functools.cache
def resolve_with_conda(requirements: tuple[str, ...]) -> list[str]:
    """`name==version` lines for Python, pip, the requirements and all that they need."""
    options = ["--name", f"tapwood-pins-{os.getpid()}", "--dry-run", "--json", "--override-channels"]
    plan = run("conda", "create", *options, "--channel", "conda-forge", f"python={CONDA_PYTHON}", "pip", *requirements)
    packages = sorted((package["name"], package["version"]) for package in json.loads(plan)["actions"]["LINK"])
    return [f"{name}=={version}" for name, version in packages]


def name_of(requirement: str) -> str:
    """The package's name, as pip normalises it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def listed(prefix: str, lines: Iterable[str]) -> str:
    return "".join(f"{prefix}{line}\n" for line in lines)


def run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    main()
