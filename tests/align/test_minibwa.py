"""minibwa runs in processes of its own, whose number changes no record and whose death fails the job."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
from builders import random_bases, write_fasta
from fastq_lanes import choose, fastq, paired, run
from libraries import mirror

from tapwood.align.aligners import prepare_other
from tapwood.align.settings import MINIBWA
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError

REPEAT = random_bases(600, 4)
GENOME = random_bases(4000, 2) + REPEAT + "N" * 300 + REPEAT


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), {"chr1": GENOME})


def many(copies):
    """Several chunks' worth of pairs, of both strands, of which half are methylated."""
    inserts = [GENOME[start : start + 200] for start in range(100, 5000, 50)]
    strands = [mirror(insert) if n % 2 else insert for n, insert in enumerate(inserts)]
    molecules = [bases for strand in strands for bases in (strand, strand.replace("CG", "TG"))]
    return [
        [(f"r{n}c{copy}", bases[:100]), (f"r{n}c{copy}", mirror(bases)[:100])]
        for n, bases in enumerate(molecules)
        for copy in copies
    ]


def test_the_records_are_the_same_on_any_number_of_threads():
    aligner = prepare_other(MINIBWA, Reference(Path("ref.fa")), Path("ref.fa"), Path("index"), 1)
    text = fastq("a.fq", [read for reads in many(range(40)) for read in reads]).read_bytes()
    one, three = (subprocess.run(aligner.command(n, 2), input=text, capture_output=True).stdout for n in (1, 3))
    assert one == three
    assert one.count(b"\n") == text.count(b"\n") // 4


def kill_one(is_worker):
    """Kill a process of the minibwa that this test started, once that has forked its workers."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        time.sleep(0.01)
        for child in psutil.Process().children():
            try:
                if "minibwa_sam" in " ".join(child.cmdline()) and len(workers := child.children()) > 1:
                    time.sleep(0.2)
                    os.kill((workers[-1] if is_worker else child).pid, signal.SIGKILL)
                    return
            except psutil.NoSuchProcess:
                continue


@pytest.mark.parametrize("is_worker", [True, False])
@pytest.mark.slow
def test_a_process_that_dies_fails_the_job(is_worker):
    choose(MINIBWA)
    files = paired(many(range(2)))
    for file in files:
        file.write_bytes(file.read_bytes() * 500)
    killer = threading.Thread(target=kill_one, args=(is_worker,))
    killer.start()
    with pytest.raises(TapwoodError, match=r"minibwa failed .*lack of memory"):
        run(files, aligner=MINIBWA)
    killer.join()
    assert not list(Path().glob("*bam*"))
