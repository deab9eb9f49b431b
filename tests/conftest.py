import os
from pathlib import Path

import pytest

from tapwood.runtime.device import gpu_problem


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_problem():
        pytest.skip(gpu_problem())


@pytest.fixture
def windows_of_a_tile():
    from builders import windows_of

    with windows_of(1):
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TAPWOOD_TEST_DATA")
    if not folder:
        pytest.skip("TAPWOOD_TEST_DATA does not name the folder of real reads")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A folder with a small generated genome and two samples."""
    from tapwood.simulate.demo import write_demo

    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, bases=300_000)
    return folder


@pytest.fixture(scope="session")
def trio(tmp_path_factory):
    """A `panels.Trio`, the folder of its BAMs, and its reference."""
    from panels import Trio

    folder, people = tmp_path_factory.mktemp("trio"), Trio()
    for name in people.copies:
        people.write(folder, name)
    return people, folder, people.write_fasta(folder)


@pytest.fixture(scope="session")
def two_epigenomes(tmp_path_factory):
    """A sample whose haplotypes differ in `epigenomes.PLANTED` alone, its inputs, and the folder of all its outputs."""
    from epigenomes import Epigenomes, call_all, planted_beta

    folder, sample = tmp_path_factory.mktemp("epigenomes"), Epigenomes.at_random()
    bam, fasta = sample.write(folder, sample.reads(planted_beta))
    return sample, bam, fasta, call_all(folder / "out", [bam], fasta)
