"""Write FASTQ files, and take them through the workflow's jobs to `s.bam`. The reference is in the present folder."""

import gzip
import json
from pathlib import Path

import pysam

from tapwood.align.settings import AlignSettings
from tapwood.pipeline.jobs import alignment


def fastq(path, reads):
    text = "".join(f"@{title}\n{bases}\n+\n{'F' * len(bases)}\n" for title, bases in reads).encode()
    Path(path).write_bytes(gzip.compress(text) if path.endswith(".gz") else text)
    return Path(path)


def paired(fragments, lane="a", suffix=".fq.gz"):
    return [fastq(f"{lane}_{mate + 1}{suffix}", [reads[mate] for reads in fragments]) for mate in range(2)]


def choose(aligner="auto", fasta="ref.fa"):
    alignment.aligner_index(json.dumps(aligner), Path(fasta), Path(fasta), 1, Path("index"))
    return json.loads(Path("index/aligner.json").read_text())


def run(*lanes, aligner="auto", umi="", mark=True, fasta="ref.fa"):
    """The primary records by name, read 1 first, and the figures."""
    choose(aligner, fasta)
    bams, counts = ([Path(f"lane{n}.{suffix}") for n in range(len(lanes))] for suffix in ("bam", "json"))
    for n, files in enumerate(lanes):
        index = None if files[0].suffix == ".bam" else Path("index")
        alignment.align("s 1", n, files, umi, Path(fasta), index, AlignSettings(), 2, bams[n], counts[n])
    alignment.mark_duplicates(bams, counts, mark, 1, Path("s.bam"), Path("s.bam.bai"), Path("s.json"))
    found = {}
    with pysam.AlignmentFile("s.bam") as file:
        for read in sorted(file.fetch(until_eof=True), key=lambda read: read.is_read2):
            found.setdefault(read.query_name.partition(":")[0], []).append(read)
    assert not list(Path().glob(".*partial"))
    return found, json.loads(Path("s.json").read_text())
