import functools

import pysam
import pytest
from builders import tapwood
from input_files import called

from tapwood.model import file
from tapwood.model.file import load_model


@pytest.fixture(scope="session")
def load_once():
    return functools.cache(load_model)


@pytest.fixture(autouse=True)
def _one_model(load_once, monkeypatch):
    """Loading it would take most of each small call's time."""
    monkeypatch.setattr(file, "load_model", load_once)


class Sample:
    """Simulated reads on a part of the demo genome."""

    def __init__(self, demo, folder, region, *options):
        self.fasta, self.truth, self.region = demo / "reference.fa", demo / "patient.truth.vcf.gz", region
        self.folder, self.bam = folder, folder / "reads.bam"
        assert tapwood("simulate", "-r", self.fasta, "--truth", self.truth, "-l", region, "-o", self.bam, *options) == 0

    @functools.cached_property
    def calls(self):
        return called(self.folder, [self.bam], self.fasta)

    def rewritten(self, path, change=lambda read: read, header=lambda header: header):
        """A sorted, indexed copy. A read that `change` turns into None is left out."""
        with pysam.AlignmentFile(self.bam) as source:
            new = pysam.AlignmentHeader.from_dict(header(source.header.to_dict()))
            reads = [pysam.AlignedSegment.from_dict(read.to_dict(), new) for read in map(change, source) if read]
        with pysam.AlignmentFile(path, "wb", header=new) as out:
            for read in sorted(reads, key=lambda read: (read.reference_id, read.reference_start)):
                out.write(read)
        pysam.index(str(path))
        return path


@pytest.fixture(scope="session")
def simulated(demo, tmp_path_factory):
    return lambda region, *options: Sample(demo, tmp_path_factory.mktemp("sample"), region, *options)


@pytest.fixture(scope="session")
def sample(simulated):
    return simulated("demo1:10001-22000 demo2:1-6000")
