"""The command `tapwood doctor`, which checks the GPU and what else is installed."""

import importlib.metadata
import platform
import shutil

import click

from tapwood import __version__


@click.command()
@click.option("--compile", "fill_cache", is_flag=True, help="Also compile now what first runs would, on every core.")
def doctor(fill_cache: bool) -> None:
    """Say whether the GPU is usable and, if not, why; and what else is installed."""
    from tapwood.hts.nvcomp import nvcomp_problem
    from tapwood.runtime.files import cache_root
    from tapwood.runtime.threads import usable_cores

    lines = {
        "Tapwood": f"{__version__}, on Python {platform.python_version()} with {usable_cores()} cores",
        "GPU": _gpu(),
        "wgpu": _wgpu(),
        "nvCOMP": nvcomp_problem() or "installed, so a usable GPU also parses BAM files",
        "Snakemake": _version("snakemake") or "not installed; install Tapwood again",
        "Slurm plugin": _version("snakemake-executor-plugin-slurm") or "not installed; install Tapwood again",
        "sbatch": shutil.which("sbatch") or "not on the PATH (only tapwood run --slurm needs it)",
        "conda": shutil.which("conda") or "not on the PATH (only --sdm conda needs it)",
        "compile cache": cache_root() or "no folder can be written, so each run compiles; set TAPWOOD_CACHE",
    }
    for name, text in lines.items():
        click.echo(f"{name + ':':15}{text}")
    if fill_cache:
        _fill_cache()


def _fill_cache() -> None:
    from tapwood.runtime.device import capability_of, choose_device
    from tapwood.runtime.errors import TapwoodError
    from tapwood.runtime.files import cache_root
    from tapwood.runtime.precompile import compile_all
    from tapwood.runtime.threads import usable_cores

    capability = capability_of(choose_device("auto"))
    click.echo(f"Compiling for the CPU{' and the GPU' * bool(capability)}. On few cores this takes some minutes.")
    if not cache_root() or not (count := compile_all(capability, usable_cores())):
        raise TapwoodError("not all kernels reached the compile cache; check that it has room, or set TAPWOOD_CACHE")
    click.echo(f"{count} kernels are ready.")


def _gpu() -> str:
    """Return a line on whether CUDA is usable, after running test kernels if it seems to be."""
    from tapwood.runtime.device import choose_device, describe_device, driver_problem, gpu_problem

    if problem := gpu_problem():
        reasons = "; and ".join(dict.fromkeys(filter(None, (driver_problem(), problem))))
        instead = describe_device(choose_device("auto"))
        return (
            f"not usable: {reasons}. Device auto runs on {instead}, with the same results. "
            "On a cluster, ask from a GPU node."
        )
    try:
        _run_kernels()
    except Exception as error:  # the compilers and the driver raise many types
        reason = driver_problem() or f"a test kernel failed ({' '.join(str(error).split())[:200]})"
        return f"not usable: {reason}. Choose device cpu, or see docs/guides/install.md."
    return f"usable: test kernels ran on {describe_device('gpu')}"


def _wgpu() -> str:
    """Return a line on whether wgpu is usable, after checking that a forest votes on it as on the CPU."""
    from tapwood.runtime.errors import TapwoodError
    from tapwood.runtime.webgpu import describe_adapter, wgpu_problem

    if problem := wgpu_problem():
        return f"not usable: {problem}. Only a GPU without CUDA needs it."
    import numpy as np

    from tapwood.forest.voting import Voter
    from tapwood.model.file import load_model
    from tapwood.model.starter import STARTER_MODEL

    forest = next(iter(load_model(STARTER_MODEL).forests.values())).forest
    rows = [np.random.default_rng(0).choice(forest.cuts, (100, forest.n_features))]
    try:
        if not np.array_equal(Voter([forest], "wgpu").votes(rows), Voter([forest], "cpu").votes(rows)):
            return f"not usable: {describe_adapter()} gave wrong votes. Choose device cpu."
    except TapwoodError as error:
        return f"not usable: {error}"
    caveat = ", which is not a GPU, so device auto leaves it alone" if wgpu_problem(only_real=True) else ""
    return f"usable: a forest voted as on the CPU, on {describe_adapter()}{caveat}"


def _run_kernels() -> None:
    """Run a test kernel through each of the two CUDA compilers that Tapwood uses, CuPy's and Numba's."""
    import warnings

    import cupy

    from tapwood.runtime.device import numba_cuda

    def add_one(values):  # type: ignore[no-untyped-def]
        values[0] += 1

    values = cupy.arange(1) + 1
    with warnings.catch_warnings(action="ignore"):  # that one thread makes poor use of a GPU
        numba_cuda().jit(add_one)[1, 1](values)
    if values.get().tolist() != [2]:
        raise ArithmeticError("it gave a wrong result")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
