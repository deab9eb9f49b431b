"""Write FASTQ files, and take them through the workflow's jobs to `s.bam`. The reference is in the present folder."""

import gzip
import json
from pathlib import Path

import pysam
import pytest

from tapwood.align.settings import MINIBWA, OWN, AlignSettings
from tapwood.pipeline.jobs import alignment
from tapwood.runtime.device import Compute

both_aligners = pytest.mark.parametrize("aligner", [OWN, MINIBWA])


def fastq(path, reads):
    text = "".join(f"@{title}\n{bases}\n+\n{'F' * len(bases)}\n" for title, bases in reads).encode()
    Path(path).write_bytes(gzip.compress(text) if path.endswith(".gz") else text)
    return Path(path)


def paired(fragments, lane="a", suffix=".fq.gz"):
    return [fastq(f"{lane}_{mate + 1}{suffix}", [reads[mate] for reads in fragments]) for mate in range(2)]


def choose(aligner, fasta="ref.fa"):
    alignment.aligner_index(json.dumps(aligner), Path(fasta), Path(fasta), Compute("cpu", 1), Path("index"))


def run(*lanes, aligner=OWN, umi="", mark=True, fasta="ref.fa", compute=None):
    """The primary records by name, read 1 first, and the figures."""
    choose(aligner, fasta)
    files, kinds = [path for lane in lanes for path in lane], [(len(lane), lane[0].suffix != ".bam") for lane in lanes]
    places, settings = (Path(fasta), Path(fasta), Path("index")), AlignSettings(aligner, mark_duplicates=mark)
    compute = compute or Compute("cpu", 2)
    alignment.align("s 1", files, kinds, umi, *places, settings, compute, Path("s.bam"), Path("s.json"))
    found = {}
    with pysam.AlignmentFile("s.bam") as file:
        for read in sorted(file.fetch(until_eof=True), key=lambda read: read.is_read2):
            if not read.is_supplementary:
                found.setdefault(read.query_name.partition(":")[0], []).append(read)
    assert not list(Path().glob(".*partial"))
    return found, json.loads(Path("s.json").read_text())
